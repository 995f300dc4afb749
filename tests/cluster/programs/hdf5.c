// Ranks write parts of chunked datasets, alone and together. HDF5 first fills a chunk on one rank, and passes a barrier.
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_VALUES = 1000, MOST_RANKS = 8, FILL = -7 };

int main(int argc, char **argv) {
    static int own[MOST_VALUES], all[(MOST_RANKS + 1) * MOST_VALUES];
    int rank, ranks, wrong = 0, fill = FILL, values = getenv("FEW_VALUES") ? MOST_VALUES / 10 : MOST_VALUES;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    // Each rank has every so-manyth value, and one more column keeps the fill value.
    hsize_t columns = ranks + 1, whole = columns * values, part = values, first = rank;
    for (int index = 0; index < values; index++) own[index] = index * columns + rank + 1;
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), layout = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    H5Pset_chunk(layout, 1, &whole);
    H5Pset_fill_value(layout, H5T_NATIVE_INT, &fill);
    H5Pset_obj_track_times(layout, 0);
    const char *names[] = {"independent", "collective"};

    hid_t file = H5Fcreate("out", H5F_ACC_TRUNC, H5P_DEFAULT, access);
    for (int together = 0; together < 2; together++) {
        hid_t space = H5Screate_simple(1, &whole, NULL), transfer = H5Pcreate(H5P_DATASET_XFER);
        hid_t set = H5Dcreate(file, names[together], H5T_NATIVE_INT, space, H5P_DEFAULT, layout, H5P_DEFAULT);
        H5Pset_dxpl_mpio(transfer, together ? H5FD_MPIO_COLLECTIVE : H5FD_MPIO_INDEPENDENT);
        H5Sselect_hyperslab(space, H5S_SELECT_SET, &first, &columns, &part, NULL);
        wrong += H5Dwrite(set, H5T_NATIVE_INT, H5Screate_simple(1, &part, NULL), space, transfer, own) < 0;
        H5Dclose(set);
    }
    H5Fclose(file);
    MPI_Barrier(MPI_COMM_WORLD);

    file = H5Fopen("out", H5F_ACC_RDONLY, access);
    for (int together = 0; together < 2; together++) {
        hid_t set = H5Dopen(file, names[together], H5P_DEFAULT);
        wrong += H5Dread(set, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, all) < 0;
        for (int index = 0; index < (int)whole; index++) wrong += all[index] != (index % (ranks + 1) == ranks ? FILL : index + 1);
        H5Dclose(set);
    }
    H5Fclose(file);
    printf("%d wrong\n", wrong);
    MPI_Finalize();
    return wrong != 0;
}
