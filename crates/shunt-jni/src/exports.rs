//! The native methods of `shunt.Native`.

#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::OsStringExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use jni::JNIEnv;
use jni::objects::{JByteArray, JByteBuffer, JClass, JObject, JString};
use jni::sys::{jboolean, jint, jlong};

use crate::mounts;
use crate::policy::Nature;
use crate::upcall::Bridge;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Turns an error or a panic into an `IOException`; unwinding into the JVM would end it.
fn guarded<'a, T: Default>(env: &mut JNIEnv<'a>, body: impl FnOnce(&mut JNIEnv<'a>) -> Outcome<T>) -> T {
    let message = match catch_unwind(AssertUnwindSafe(|| body(env))) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "Shunt's native library panicked".into(),
    };
    if !env.exception_check().unwrap_or(true) {
        // If this fails, the JVM has an error of its own pending.
        let _ = env.throw_new("java/io/IOException", message);
    }
    T::default()
}

fn os_string(env: &JNIEnv, bytes: &JByteArray) -> Outcome<OsString> {
    Ok(OsString::from_vec(env.convert_byte_array(bytes)?))
}

// SAFETY: here and below, the name is JNI's for a method of `shunt.Native`, and nothing else has it.
#[unsafe(no_mangle)]
extern "system" fn Java_shunt_Native_mount(
    mut env: JNIEnv,
    _: JClass,
    bridge: JObject,
    mountpoint: JByteArray,
    options: JByteArray,
    kernel_checks: jboolean,
    only_computes: jboolean,
) -> jlong {
    guarded(&mut env, |env| {
        let mountpoint = PathBuf::from(os_string(env, &mountpoint)?);
        let options = os_string(env, &options)?;
        let nature = Nature { kernel_checks: kernel_checks != 0, only_computes: only_computes != 0 };
        mounts::mount(Bridge::new(env, &bridge)?, &mountpoint, &options, nature)
            .map_err(|error| format!("cannot mount on {}: {error}", mountpoint.display()).into())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_shunt_Native_unmount(mut env: JNIEnv, _: JClass, id: jlong) {
    guarded(&mut env, |_| Ok(mounts::unmount(id)?));
}

#[unsafe(no_mangle)]
extern "system" fn Java_shunt_Native_invalidateAttributes(mut env: JNIEnv, _: JClass, id: jlong, node: jlong) {
    guarded(&mut env, |_| {
        if let Some(mount) = mounts::get(id) {
            mount.invalidator().attributes(node as u64);
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_shunt_Native_invalidateContents(mut env: JNIEnv, _: JClass, id: jlong, node: jlong) {
    guarded(&mut env, |_| {
        if let Some(mount) = mounts::get(id) {
            mount.invalidator().contents(node as u64);
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_shunt_Native_invalidateName(
    mut env: JNIEnv,
    _: JClass,
    id: jlong,
    directory: jlong,
    name: JByteArray,
) {
    guarded(&mut env, |env| {
        let name = os_string(env, &name)?;
        if let Some(mount) = mounts::get(id) {
            mount.invalidator().name(directory as u64, &name);
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_shunt_Native_requests<'a>(mut env: JNIEnv<'a>, _: JClass, id: jlong) -> JString<'a> {
    guarded(&mut env, |env| {
        let mut lines = String::new();
        for (name, count) in mounts::get(id).iter().flat_map(|mount| mount.requests()) {
            writeln!(lines, "{name} {count}")?;
        }
        Ok(env.new_string(lines)?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_shunt_Native_view<'a>(
    mut env: JNIEnv<'a>,
    _: JClass,
    address: jlong,
    length: jint,
) -> JByteBuffer<'a> {
    guarded(&mut env, |env| {
        let memory = std::ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: the address and length come from the frame of the call that this thread is
        // serving. `shunt.Call` touches the view only during calls that lend the same memory.
        Ok(unsafe { env.new_direct_byte_buffer(memory, length as usize) }?)
    })
}
