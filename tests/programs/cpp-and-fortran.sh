# needs: command -v g++ && command -v gfortran
# only: shunt run
cat > "$SCRATCH/t.cc" <<'C'
#include <filesystem>
#include <fstream>
#include <iostream>
int main() {
  std::fstream file("stream", std::ios::in | std::ios::out | std::ios::trunc);
  for (int i = 0; i < 50000; i++) file << i << '\n';
  file.seekp(10) << "patched" << std::flush;
  std::filesystem::copy_file("stream", "copy");
  std::filesystem::resize_file("copy", 24);
  std::ifstream in("copy");
  std::cout << in.rdbuf()->in_avail() << ' ' << std::filesystem::file_size("stream") << ' ' << in.rdbuf();
}
C
cat > "$SCRATCH/t.f90" <<'F'
program records
  integer :: i, n, row(100)
  open(10, file='direct', access='direct', recl=400)
  do i = 200, 1, -1
    write(10, rec=i) (i * n, n = 1, 100)
  end do
  read(10, rec=77) row
  open(11, file='sequential', form='unformatted')
  do i = 1, 50
    write(11) row + i
  end do
  backspace(11); backspace(11); endfile(11); rewind(11)
  read(11) row
  open(12, status='scratch'); write(12, *) row(9); rewind(12); read(12, *) n
  inquire(file='direct', size=i)
  print *, n, i
end program
F
g++ -std=c++17 "$SCRATCH/t.cc" -o "$SCRATCH/cc"; "$SCRATCH/cc"
gfortran "$SCRATCH/t.f90" -o "$SCRATCH/f90"; TMPDIR=. "$SCRATCH/f90"
