// Ranks write a variable, and then the header grows, so that the library moves what they wrote.
#include <pnetcdf.h>
#include <stdio.h>

enum { PART = 1000, MOST_RANKS = 8 };

int main(int argc, char **argv) {
    static int own[PART], all[MOST_RANKS * PART];
    static char history[20000];
    int rank, ranks, file, dimension, variable, wrong = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Offset start = rank * PART, count = PART;
    for (int index = 0; index < PART; index++) own[index] = start + index + 1;
    wrong += ncmpi_create(MPI_COMM_WORLD, "out", NC_CLOBBER, MPI_INFO_NULL, &file) != NC_NOERR;
    ncmpi_def_dim(file, "x", ranks * PART, &dimension);
    ncmpi_def_var(file, "v", NC_INT, 1, &dimension, &variable);
    ncmpi_def_var_fill(file, variable, 0, NULL);
    ncmpi_enddef(file);
    ncmpi_put_vara_int_all(file, variable, &start, &count, own);
    ncmpi_redef(file);
    ncmpi_put_att_text(file, NC_GLOBAL, "history", sizeof history, history);
    ncmpi_enddef(file);
    ncmpi_close(file);

    wrong += ncmpi_open(MPI_COMM_WORLD, "out", NC_NOWRITE, MPI_INFO_NULL, &file) != NC_NOERR;
    ncmpi_get_var_int_all(file, variable, all);
    ncmpi_close(file);
    for (int index = 0; index < ranks * PART; index++) wrong += all[index] != index + 1;
    printf("%d wrong\n", wrong);
    MPI_Finalize();
    return wrong != 0;
}
