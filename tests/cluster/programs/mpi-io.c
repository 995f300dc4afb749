// Ranks write strides, and then take turns at one word by MPI-IO's own rule: sync, barrier, sync.
#include <mpi.h>
#include <stdio.h>

enum { RECORDS = 600, ROUNDS = 12 };

int main(int argc, char **argv) {
    int rank, ranks, found, wrong = 0;
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_File_open(MPI_COMM_WORLD, "out", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    for (int index = rank; index < RECORDS; index += ranks) {
        MPI_File_write_at(file, index * sizeof index, &index, 1, MPI_INT, MPI_STATUS_IGNORE);
    }
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Barrier(MPI_COMM_WORLD);
        if (round % ranks == rank) MPI_File_write_at(file, 0, &round, 1, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_sync(file);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_File_sync(file);
        MPI_File_read_at(file, 0, &found, 1, MPI_INT, MPI_STATUS_IGNORE);
        wrong += found != round;
    }
    for (int index = 1; index < RECORDS; index++) {
        MPI_File_read_at(file, index * sizeof index, &found, 1, MPI_INT, MPI_STATUS_IGNORE);
        wrong += found != index;
    }
    MPI_File_close(&file);
    printf("%d wrong\n", wrong);
    MPI_Finalize();
    return wrong != 0;
}
