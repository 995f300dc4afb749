# needs: /usr/bin/python3 -c 'import h5py'
# listing: sha256sum *.npy raw; h5dump data.h5 | cksum
# only: shunt run
/usr/bin/python3 - <<'E'
import h5py, multiprocessing, numpy
grid = numpy.arange(200000).reshape(400, 500)
numpy.save("grid.npy", grid); print(numpy.load("grid.npy", mmap_mode="r")[7].sum())
numpy.save("edited.npy", grid); edited = numpy.load("edited.npy", mmap_mode="r+"); edited[3] = 0; edited.flush()
grid.tofile("raw"); print(numpy.fromfile("raw", dtype=grid.dtype, offset=800).sum())
with h5py.File("data.h5", "w") as file:
    file.create_dataset("grid", data=grid, chunks=(20, 50), compression="gzip")
with h5py.File("data.h5", "r+") as file:
    file["grid"][5] = 1
def total(row):
    with h5py.File("data.h5") as file: return int(file["grid"][row].sum())
with multiprocessing.Pool(3) as pool: print(pool.map(total, range(4, 8)))
E
