# Times, links, modes and extended attributes are the kernel's, and follow the data.
# only: shunt run
echo old > f; touch -d '2001-01-01 UTC' f; stat -c %Y f
exec 3>>f; stat -c %Y f; echo new >&3; [[ $(stat -c %Y f) -gt 1500000000 ]]
touch -d '2002-02-02 UTC' f; exec 3>&-; stat -c %Y f
cp -p f kept; stat -c %Y kept; touch -d '2002-02-02 UTC' f kept
echo a > first; sleep 0.03; echo b > second; [[ second -nt first ]]; sleep 0.03; echo c >> first; [[ first -nt second ]]
echo d >> first; [[ $(stat -c %y first) == "$(stat -c %z first)" ]]
for _ in {1..50}; do
    echo >> "$SCRATCH/source"; [[ -s $SCRATCH/source ]]; echo >> "$SCRATCH/source"; echo >> made
    [[ ! $SCRATCH/source -nt made ]]
done
ln f hard; echo linked >> hard; rm f; cat hard
chmod 000 hard; stat -c %s hard; chmod 600 hard
python3 - <<'E'
import ctypes, os
os.setxattr("first", "user.note", b"kept"); print(os.listxattr("first"), os.getxattr("first", "user.note"))
print(ctypes.CDLL(None).syscall(316 if os.uname().machine == "x86_64" else 276, -100, b"first", -100, b"second", 2))
print(sorted((entry.name, entry.stat().st_size) for entry in os.scandir(".")))
E
mkdir tree; seq 1000 > tree/inner; seq 9 > leaving
mv tree leaving "$SCRATCH"; ln second "$SCRATCH/second" || cp second "$SCRATCH"
cat "$SCRATCH"/{tree/inner,leaving,second} | cksum
mv "$SCRATCH/tree" back
find . -size -2 -type f | sort; du --apparent-size -b back/inner
