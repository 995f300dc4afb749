# The loader writes its own messages, here about a function that has gone from its library.
# needs: command -v cc
ulimit -f $((2 << 20))
echo 'void gone(void) {}' | cc -shared -x c - -o "$SCRATCH/library.so"
echo 'void gone(void); int main(void) { gone(); }' | cc -x c - -x none "$SCRATCH/library.so" -Wl,-z,lazy -o "$SCRATCH/t"
echo | cc -shared -x c - -o "$SCRATCH/library.so"
{ echo before >&2; "$SCRATCH/t" || echo "status $?"; echo after >&2; } 2> errors
sed "s|$SCRATCH||g" errors; rm errors
