# A descriptor sent over a socket shares its position, even when the sender has closed it and gone.
# only: shunt run
python3 - <<'E'
import os, socket
left, right = socket.socketpair()
if not os.fork():
    fd = os.open("f", os.O_RDWR | os.O_CREAT); os.write(fd, b"sender ")
    socket.send_fds(left, [b"x"], [fd]); left.recv(1); os.write(fd, b"sender again ")
    other = os.open("g", os.O_RDWR | os.O_CREAT); os.write(other, b"0123456789"); os.lseek(other, 4, 0)
    socket.send_fds(left, [b"x"], [other]); os.close(other); os.unlink("g")
    os._exit(0)
left.close()
fd = socket.recv_fds(right, 1, 1)[1][0]
os.write(fd, b"receiver "); right.send(b"x"); os.wait()
os.write(fd, b"end"); print(os.lseek(fd, 0, 1), os.pread(fd, 99, 0))
print(os.read(socket.recv_fds(right, 1, 1)[1][0], 99))
E
