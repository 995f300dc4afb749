//! The report of `--stats` and `--stats-json`.

use crate::harness::Scratch;

/// `python3 write.py RANK RANKS` writes its strides of `s/f`.
const STRIDES: &str = r#"cat >write.py <<'E'
import os, sys
rank, ranks, fd = int(sys.argv[1]), int(sys.argv[2]), os.open("s/f", os.O_WRONLY | os.O_CREAT)
for n in range(20000): os.pwrite(fd, b"x" * 100, (n * ranks + rank) * 100)
E
"#;

#[test]
fn hot_files_get_their_pattern_what_was_done_and_advice() {
    Scratch::new().expect(
        r#"shunt run s --stats -- python3 -c '
import os, random
new = lambda name, flags=0: os.open("s/" + name, os.O_WRONLY | os.O_CREAT | flags)
log, seeks, anywhere, large = new("log", os.O_APPEND), new("seeks"), new("anywhere"), new("large")
for n in range(90000): os.writev(log, [b"x" * 60, b"y" * 40])
for n in range(80000): os.lseek(seeks, n * 512, 0); os.write(seeks, b"x" * 128)
for n in range(2000): os.pwrite(anywhere, b"x" * 10, random.randrange(1 << 30))
for n in range(20): os.write(large, bytes(1 << 20))' 2>&1 | sed -n '/hot file/,$p'"#,
        &[
            "  hot file s/log",
            "    writes   90000 by 1 process: 8.58 MiB, or 100 B each",
            "    pattern  100% appended",
            "    Shunt    took …% of the writes in rings (a run of small writes)",
            "    landing  … s, summed over the processes",
            "  hot file s/seeks",
            "    writes   80000 by 1 process: 9.77 MiB, or 128 B each",
            "    pattern  100% in strides of 512 B",
            "    Shunt    took …% of the writes in rings (a run of small writes)",
            "    landing  … s, summed over the processes",
            "  hot file s/anywhere",
            "    writes   2000 by 1 process: 19.53 KiB, or 10 B each",
            "    pattern  100% scattered",
            "    Shunt    left it to the kernel, because it had no long run of small writes",
            "    advice   scattered writes cannot be joined; try --keep-logs",
            "  hot file s/large",
            "    writes   20 by 1 process: 20.00 MiB, or 1.00 MiB each",
            "    pattern  100% in a row",
            "    Shunt    left it to the kernel, because it had no long run of small writes",
            "    advice   nothing to gain: …",
        ],
    );
}

#[test]
fn the_ranks_of_a_launch_give_one_sum() {
    Scratch::new().expect(
        &format!(
            r#"{STRIDES}for option in --eager --keep-logs; do
                rm -f s/f
                for rank in 2 1 0; do
                    SHUNT_HOST=h$rank PMI_SIZE=3 PMI_RANK=$rank shunt run s $option --stats --stats-json report \
                        -- sh -c "python3 write.py $rank 3; touch $rank; until [ -e 0 -a -e 1 -a -e 2 ]; do sleep 0.01; done" 2>>stats &
                done
                wait; grep statistics stats; rm stats 0 1 2
                jq -c '[.runs, (.files.f | .treatment, .writers, .writes, .bytes, .strided, .stride, .landing_seconds > 0)]' report
            done
            find s/.shunt -name '*stats*'"#
        ),
        &[
            "shunt: statistics, summed over 3 runs",
            r#"[3,"buffered",3,60000,6000000,59994,300,true]"#,
            "shunt: statistics, summed over 3 runs",
            r#"[3,"logged",3,60000,6000000,59994,300,false]"#,
        ],
    );
}

#[test]
fn a_rank_whose_report_nobody_gathers_gives_it_itself() {
    Scratch::new().expect(
        &format!("{STRIDES}PMI_SIZE=2 PMI_RANK=1 shunt run s --stats-json report -- python3 write.py 1 2; jq .files.f.writes report"),
        &["20000"],
    );
}

#[test]
fn any_name_stays_text_and_a_report_that_cannot_be_written_stops_the_job_first() {
    Scratch::new().expect(
        r#"shunt run s --stats-json report -- sh -c 'echo >"s/$0"' $'a"\n\xff'; jq -r '.files | keys[]' report
        shunt run s --stats-json missing/report -- echo ran || echo $?"#,
        &[r#"a"\n\xff"#, "shunt: cannot write missing/report: No such file or directory…", "125"],
    );
}

#[test]
fn the_json_can_go_to_a_descriptor_or_a_pipe() {
    Scratch::new().expect(
        r#"echo earlier >out; shunt run s --stats-json /dev/stdout -- echo own >>out; cut -c 1-7 out | head -n 2; wc -l <out
        shunt run s --stats-json /dev/fd/3 -- true 3>&1 | jq type
        mkfifo pipe; jq type <pipe & shunt run s --stats-json pipe -- true; wait $!"#,
        &["earlier", "own", "3", "\"object\"", "\"object\""],
    );
}
