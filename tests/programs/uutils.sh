# The coreutils in Rust, whose system calls are inlined by rustix.
# needs: coreutils cat --version
ulimit -f $((2 << 20))
seq 200000 > numbers
coreutils cat numbers | cksum
coreutils cat < numbers | coreutils cat > piped
coreutils cat numbers piped > twice
coreutils cat numbers >> twice
echo hello | coreutils tee greeting
coreutils cat numbers | coreutils tee first second | coreutils wc -c
coreutils cat numbers | coreutils tee -a first > third
coreutils cp numbers copy; coreutils cp greeting second; coreutils cp --sparse=always twice sparse
coreutils wc -c numbers; coreutils wc -l < twice
coreutils head -c 100000 numbers > head; coreutils tail -c 100000 numbers > tail
{ coreutils head -n 2; coreutils tail -n 1; } < numbers
coreutils dd if=numbers of=copy bs=1000 skip=3 seek=5 count=7 conv=notrunc status=none
