//! Programs that are at their limits for memory write as they do without Shunt.

use crate::compile;
use crate::harness::Scratch;

#[test]
fn a_program_that_has_used_up_its_address_space_can_still_write() {
    for host in ["", "one"] {
        let script = format!(
            r#"
            export SHUNT_HOST={host}; mkdir s
            for how in append position overlap; do
                ./memory $how -1 0; cksum s/f? >expected
                for when in 0 10 3000; do
                    for spared in 0 600 3000 9000; do
                        shunt run s -- ./memory $how $when $spared; cksum s/f? | cmp expected -
                    done
                done
            done
            shunt run s --stats -- ./memory append 3000 0 2>&1 | grep -c 'took 9.% of the writes'
            "#
        );
        Scratch::new().expect(&(compile("memory") + &script), &["4"]);
    }
}

#[test]
fn a_small_program_can_lock_its_memory_under_the_usual_limit() {
    let script = r#"
        mkdir -m 777 s; ulimit -l 8192
        as 2001 shunt run s -- ./memory append locked; wc -c <s/f0
        "#;
    as_root!().expect(&(compile("memory") + script), &["4000000"]);
}

#[test]
fn a_descriptor_with_a_high_number_is_buffered_and_a_child_does_not_inherit_that() {
    let script = r#"
        ulimit -n 12000
        shunt run s --stats -- python3 -c '
import os
for number in [3000, 10000]:
    os.dup2(first := os.open(f"s/{number}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    os.close(first)
    def lines(first): [os.write(number, b"%d\n" % n) for n in range(first, first + 20000)]
    lines(1)
    if not os.fork(): lines(20001); os._exit(0)
    os.wait(); lines(40001)' 2>&1 | grep -c 'took 9.% of the writes'
        for file in s/*; do cmp <(seq 60000) $file; done
        "#;
    Scratch::new().expect(script, &["2"]);
}
