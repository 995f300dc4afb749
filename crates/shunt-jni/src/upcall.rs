//! The one call from native code into Java.

#![allow(unsafe_code)]

use jni::objects::{GlobalRef, JMethodID, JObject};
use jni::signature::{Primitive, ReturnType};
use jni::sys::jvalue;
use jni::{JNIEnv, JavaVM};
use shunt_vfs::{Errno, Result};

use crate::frame::{Frame, Op};

/// A `shunt.Bridge`, with its method looked up once.
pub(crate) struct Bridge {
    vm: JavaVM,
    object: GlobalRef,
    serve: JMethodID,
}

impl Bridge {
    pub(crate) fn new(env: &mut JNIEnv, object: &JObject) -> jni::errors::Result<Self> {
        let class = env.get_object_class(object)?;
        Ok(Self {
            vm: env.get_java_vm()?,
            object: env.new_global_ref(object)?,
            serve: env.get_method_id(class, "serve", "(IJ)I")?,
        })
    }

    /// Runs an operation on the frame's arguments, and returns the frame with its results.
    pub(crate) fn call(&self, op: Op, mut frame: Frame) -> Result<Frame> {
        match self.serve(op, &mut frame) {
            Ok(0) => Ok(frame),
            Ok(errno) => Err(Errno::from_raw_os_error(errno)),
            Err(error) => {
                tracing::error!("{op:?} failed in the JVM: {error}");
                Err(Errno::IO)
            }
        }
    }

    fn serve(&self, op: Op, frame: &mut Frame) -> jni::errors::Result<i32> {
        #[cfg(feature = "ablation")]
        let _attached = crate::ablation::pay(&self.vm)?;
        // Attaches a thread at its first call, and detaches it when it ends.
        let mut env = self.vm.attach_current_thread_as_daemon()?;
        let address = frame.hand_over().expose_provenance() as i64;
        let arguments = [jvalue { i: op as i32 }, jvalue { j: address }];
        let returns = ReturnType::Primitive(Primitive::Int);
        // SAFETY: `serve` is a method of the object's class, which the global reference keeps
        // loaded, and its signature is (int, long) -> int.
        let outcome = unsafe { env.call_method_unchecked(&self.object, self.serve, returns, &arguments) };
        if outcome.is_err() {
            // The bridge catches everything, so it has failed to report a failure: no memory, say.
            env.exception_describe()?;
            env.exception_clear()?;
        }
        outcome?.i()
    }
}
