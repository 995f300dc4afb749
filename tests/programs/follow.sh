# tail -f wakes for another process's writes.
# only: shunt run
: > log
coproc tail -s 30 -n +1 -f log
exec 3>>log
for n in 1 2 3 4 5 6 7 8; do
    sleep 0.1; echo "line $n" >&3
    read -r -t 15 line <&"${COPROC[0]}"; echo "$line"
done
kill "$COPROC_PID"
