# Names that lead to an open file, with or without a name of its own.
# only: shunt run
exec 3<>f 4<>gone
echo first >&3; echo unlinked >&4; rm gone
cat /proc/self/fd/3 /dev/fd/4 "/proc/$$/fd/4"
echo second >>/dev/fd/3; echo more >>/dev/fd/4
stat -L -c '%s %h' /dev/fd/3 /dev/fd/4
cat /dev/stdin <f
(echo replaced >/dev/stdout; echo kept >>/dev/stderr) >g 2>&1
cp /dev/fd/4 rescued
basename "$(readlink /dev/fd/3)"
diff <(cat f) f
