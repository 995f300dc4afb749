//! A program removes a store, whose `.shunt` it cannot see.

use crate::harness::Scratch;
use crate::{HELPERS, KILL_ALL};

#[test]
fn a_job_removes_its_store_and_makes_it_again() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}pending 'import shutil; shutil.rmtree("s"); os.mkdir("s")
lines(1, 1000); fd = os.open("s/g", os.O_WRONLY | os.O_CREAT); lines(1, 100000); os.system("wc -l <s/g")' --stats 2>stats
            grep -c 's/g: its store has been removed' stats; ls -A s"#
        ),
        &["100000", "1", "g"],
    );
}

#[test]
fn the_stores_of_earlier_jobs_are_removed_and_replaced() {
    Scratch::new().expect(
        r#"for store in s/a/b s/c s/d; do shunt run $store --eager -- sh -c "seq 1000 >>$store/f"; done
        store=s/e job 'seq 1000 >s/e/f'; mkdir s/new; touch s/new/g s/d/$'\xff'
        shunt run s -- sh -c 'rm -r s/a s/e s/c/f s/d/f; mv -T s/new s/c; rmdir s/d 2>&-; true'; ls -Ab s s/c s/d | xargs"#,
        &["s: .shunt c d s/c: g s/d: .shunt 377"],
    );
}

#[test]
fn what_only_the_hidden_directory_holds_is_kept() {
    let (refusal, failure) = ("shunt: s: its hidden .shunt cannot be removed:", "rmdir: …: Directory not empty");
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}{KILL_ALL}remove() {{ ! shunt run . -- rmdir s 2>said; sort said; }}
            job 'seq 1000 >s/f'; mv s/f moved; remove
            shunt flatten --from s moved; job 'rmdir s' 2>said || sort said
            kill_all; rm s/f; remove
            shunt run s -- true 2>/dev/null; remove; cat s/.shunt/*/buffers/aside-* | wc -l"#
        ),
        &[
            failure,
            &format!("{refusal} it holds logs"),
            failure,
            &format!("{refusal} the job needs it"),
            failure,
            &format!("{refusal} it holds writes that are in no file"),
            failure,
            &format!("{refusal} it holds writes that are in no file"),
            "1000",
        ],
    );
}
