//! `sdcard`.

const MISSING: &str = "No such file or directory";

#[test]
fn names_keep_their_case_and_match_in_any() {
    let t = scratch!();
    t.expect(
        "shunt mount sdcard s m -o cache=exclusive; test ! -e m/dcim
         mkdir m/DCIM; echo one > m/dcim/Été.JPG; echo two >> m/Dcim/éTÉ.jpg; cat m/DCIM/Été.JPG; error mkdir m/dcim
         echo new > m/other; mv m/OTHER m/dcim/ÉTÉ.JPG; cat m/DCIM/Été.JPG; error cat m/other; (cd s; find . -type f)
         rm m/dcim/été.jpg; error stat m/DCIM/Été.JPG; error stat m/DCIM/éTÉ.jpg
         echo bytes > m/$'\\xffA'; cat m/$'\\xffa'; rmdir m/dcim; error stat m/DCIM",
        &["one", "two", "File exists", "new", MISSING, "./DCIM/Été.JPG", MISSING, MISSING, "bytes", MISSING],
    );
}

#[test]
fn owners_and_modes_follow_from_the_path_and_the_package_list() {
    let t = scratch!();
    t.expect(
        "echo 'com.ada 2001 0 /data/user/0/com.ada default none' > packages
         shunt mount sdcard s m -o allow_other,packages=packages
         mkdir -p m/Music m/android/DATA/{Com.Ada,com.bob}; ada sh -c 'echo mine > m/Android/data/com.ada/f'
         stat -c '%u:%g %a' m/Music m/Android m/Android/data/com.ada{,/f} m/Android/data/com.bob s/android/DATA/Com.Ada/f
         error bob cat m/Android/data/com.ada/f; error ada touch m/Music/f; ls -A s/android/DATA | head -n 1
         setpriv --reuid 2002 --groups 1015 touch m/Music/song
         chmod 777 m/Music/song; chown 5 m/Music/song; stat -c '%u %a' m/Music/song
         mv m/Android/data/com.ada/f m/Music; stat -c %u m/Music/f
         echo 'com.bob 2002' >> packages; sleep 1; stat -c %u m/Android/data/com.bob",
        &["0:1015 771", "0:1015 771", "2001:1015 771", "2001:1015 660", "0:1015 771", "0:0 664", "Permission denied", "Permission denied", ".nomedia", "0 660", "0", "2002"],
    );
}

#[test]
fn each_android_user_has_a_range_of_ids() {
    let t = scratch!();
    t.expect(
        "echo 'com.ada 10007' > packages; mkdir -p s/10/Android/obb/com.ada
         shunt mount sdcard s m -o multiuser,packages=packages,gid=9997,mask=0022
         stat -c '%u:%g %a' m m/10 m/10/Android/obb/com.ada",
        &["0:9997 711", "0:1009997 755", "1010007:1009997 750"],
    );
}

#[test]
fn links_special_files_and_reserved_names_are_refused() {
    let t = scratch!();
    t.expect(
        "touch s/f s/autorun.inf; shunt mount sdcard s m; ls m > /dev/null
         for change in 'ln m/f m/g' 'ln -s f m/g' 'mkfifo m/g' 'cat m/autorun.inf' 'mkdir m/.Android_Secure'; do error $change; done | uniq",
        &["Operation not permitted", "Permission denied"],
    );
}

#[test]
fn the_package_list_may_be_saved_by_any_editor() {
    let t = scratch!();
    t.sh("mkdir -p s/Android/data/com.{ada,bob}");
    for list in [
        r"\xef\xbb\xbfcom.ada 2001\r\ncom.bob 2002\r\n",
        r"com.ada 2001\rcom.bob\t2002",
        r"\ncom.ada 2001 \n\ncom.bob 2002",
    ] {
        t.expect(
            &format!(
                "printf '{list}' > list; shunt mount sdcard s m -o packages=list; stat -c %u m/Android/data/*; umount m"
            ),
            &["2001", "2002"],
        );
    }
}
