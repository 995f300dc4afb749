// hdf5 ROWS independent|collective [3-D]: each rank writes its part of eight variables to `file`.
// That is some columns; or, in 3-D, a block of each plane.
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>

enum { COLUMNS = 512, VARIABLES = 8, BLOCK_ROWS = 64 };

int main(int count, char **arguments) {
    int rank, ranks, failed = 0;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    hsize_t rows = atol(arguments[1]), height = count > 3 ? BLOCK_ROWS : rows, across = count > 3 ? 2 : ranks;
    hsize_t part[] = {rows / height, height, COLUMNS}, start[] = {0, rank / across * height, rank % across * COLUMNS};
    hsize_t whole[] = {rows / height, ranks / across * height, across * COLUMNS};
    double *values = malloc(rows * COLUMNS * sizeof *values);
    for (size_t index = 0; index < rows * COLUMNS; index++) values[index] = index * ranks + rank;

    hid_t access = H5Pcreate(H5P_FILE_ACCESS), layout = H5Pcreate(H5P_DATASET_CREATE), transfer = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    H5Pset_obj_track_times(layout, 0);
    H5Pset_dxpl_mpio(transfer, *arguments[2] == 'c' ? H5FD_MPIO_COLLECTIVE : H5FD_MPIO_INDEPENDENT);
    hid_t file = H5Fcreate("file", H5F_ACC_TRUNC, H5P_DEFAULT, access), in_memory = H5Screate_simple(3, part, NULL);
    for (char name[] = "a"; *name < 'a' + VARIABLES; ++*name) {
        hid_t space = H5Screate_simple(3, whole, NULL);
        hid_t set = H5Dcreate(file, name, H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, layout, H5P_DEFAULT);
        H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, part, NULL);
        failed |= H5Dwrite(set, H5T_NATIVE_DOUBLE, in_memory, space, transfer, values) < 0 || H5Dclose(set) < 0;
    }
    failed |= H5Fclose(file) < 0;
    MPI_Finalize();
    return failed;
}
