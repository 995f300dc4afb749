//! What the kernel has cached never gives wrong bytes or names, nor sends a write astray.

use crate::harness::python_on_each_kind;

/// Inodes this small have no birth times.
const WITHOUT_BIRTHS: &str = "truncate -s 8M disk; mkfs.ext4 -q -I 128 disk 2>/dev/null; mount -o loop disk s";

const HELPERS: &str = "
import ctypes, mmap, os, struct, time
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p
def read(name):
    with open(name, 'rb') as file: return file.read()
def write(name, data):
    with open(name, 'wb') as file: file.write(data)
def mapped(name):
    file = os.open(name, os.O_RDWR); address = libc.mmap(None, 4096, 3, 1, file, ctypes.c_long(0)); os.close(file)
    return (ctypes.c_char * 4096).from_address(address)
def batch(directory):
    buffer = ctypes.create_string_buffer(4096); left = libc.getdents64(directory, buffer, 4096)
    records, names = buffer.raw[:left], []
    while records:
        length, = struct.unpack_from('H', records, 16)
        names.append(records[19:length].split(b'\\0')[0].decode()); records = records[length:]
    return names
def rest(directory):
    return [name for names in iter(lambda: batch(directory), []) for name in names]
def fill(names):
    for name in names: write(f'm/{name}', b'')
    return set(names)
";

fn on_each_kind(prepare: &str, program: &str) {
    python_on_each_kind(prepare, "cache=auto", &format!("{HELPERS}{program}"));
}

#[test]
fn a_mapping_that_outlasts_its_descriptor_shares_its_pages() {
    on_each_kind(
        "printf ... >s/f",
        "
first = mapped('m/f')
for digit in b'01234':
    first[0] = digit; time.sleep(0.05)
    assert [read('m/f')[0] for _ in range(3)] == [digit] * 3
reader = open('m/f'); second = mapped('m/f'); second[1] = b'b'; first[2] = b'a'
assert first[:3] == second[:3] == read('m/f') == b'4ba'",
    );
}

#[test]
fn a_store_that_moves_no_time_shows_within_a_second() {
    on_each_kind(
        "printf ... >s/f",
        "
behind = mapped('s/f'); behind[:3] = b'old'; time.sleep(0.05)
assert [read('m/f') for _ in range(3)] == [b'old'] * 3
behind[:3] = b'new'
for _ in range(22): read('m/f'); time.sleep(0.05)
assert read('m/f') == b'new'",
    );
}

#[test]
fn a_name_never_leads_to_the_next_file_of_its_number() {
    on_each_kind(
        &format!("{WITHOUT_BIRTHS}; echo old >s/a"),
        "
number = os.stat('s/a').st_ino; shown = os.stat('m/a').st_ino
write('s/new', b'new'); os.rename('s/new', 's/a'); write('s/b', b'precious')
assert (os.stat('s/b').st_ino, os.stat('m/b').st_ino) == (number, shown)
assert {entry.name: entry.inode() for entry in os.scandir('m')}['b'] == shown
write('m/a', b'changed')
assert (read('s/a'), read('s/b'), read('m/b')) == (b'changed', b'precious', b'precious')",
    );
}

#[test]
fn a_descriptor_never_leads_to_the_next_directory_of_its_number() {
    on_each_kind(
        &format!("{WITHOUT_BIRTHS}; mkdir s/old"),
        "
number = os.stat('s/old').st_ino; old = os.open('m/old', os.O_PATH); time.sleep(0.6)
os.rmdir('s/old'); os.mkdir('s/new'); write('s/new/f', b'precious')
assert os.stat('s/new').st_ino == number and os.listdir('m/new') == ['f']
try: os.unlink('f', dir_fd=old)
except OSError: pass
assert read('s/new/f') == b'precious'",
    );
}

#[test]
fn the_pieces_of_a_direct_append_keep_their_order() {
    let t = scratch!();
    t.sh("head -c 8M /dev/urandom >bytes; touch s/f; shunt mount mirror s m -o nopassthrough; exec 3<m/f
          for _ in {1..20}; do
              : >s/f; dd if=bytes of=m/f bs=8M oflag=direct,append conv=notrunc status=none; cmp bytes s/f
          done");
}

#[test]
fn a_listing_does_not_go_on_in_one_from_before_a_change() {
    on_each_kind(
        "",
        "
kept, gone = fill([f'kept{i}' for i in range(500)]), fill([f'gone{i}' for i in range(50)])
os.listdir('m'); earlier, seen = os.open('m', os.O_DIRECTORY), []
while len(seen) < 552: seen += batch(earlier)
for name in gone: os.unlink(f'm/{name}')
later = os.open('m', os.O_DIRECTORY); names = batch(later); rest(earlier)
assert sorted(names + rest(later)) == sorted(kept | {'.', '..'})",
    );
}

#[test]
fn an_offset_holds_in_another_handle_when_names_have_gone() {
    on_each_kind(
        "",
        "
all, directory = fill([f'name{i}' for i in range(500)]), os.open('m', os.O_DIRECTORY)
first = set(batch(directory)) - {'.', '..'}; offset = os.lseek(directory, 0, os.SEEK_CUR); os.close(directory)
for name in first: os.unlink(f'm/{name}')
directory = os.open('m', os.O_DIRECTORY); os.lseek(directory, offset, os.SEEK_SET)
assert sorted(set(rest(directory)) - {'.', '..'}) == sorted(all - first)",
    );
}

#[test]
fn appends_stay_whole_beside_others_behind_the_mount_and_a_mapping() {
    let t = scratch!();
    t.sh("shunt mount mirror s m -o nopassthrough");
    if !t.has_feature("direct_io_allow_mmap") {
        return;
    }
    t.python(&format!(
        "{HELPERS}
def append(name, line):
    file = os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    if os.fork() == 0:
        for _ in range(3000): os.write(file, line); time.sleep(0.00001)
        os._exit(0)
lines = [letter * 999 + b'\\n' for letter in [b'a', b'b']]
append('m/f', lines[0]); append('s/f', lines[1]); os.wait(); os.wait()
assert sorted(read('s/f').splitlines(True)) == sorted(lines * 3000)

write('s/g', b'.'); append('m/g', b'x'); page = mapped('m/g')
while not os.waitpid(-1, os.WNOHANG)[0]: page[0] = b'!'; time.sleep(0.00001)
assert read('m/g') == b'!' + b'x' * 3000"
    ));
}
