// pnetcdf ROWS independent|collective: each rank adds its columns of eight variables to `file`, a record at a time.
#include <pnetcdf.h>
#include <stdlib.h>

enum { COLUMNS = 512, VARIABLES = 8 };

int main(int count, char **arguments) {
    int rank, ranks, file, dimensions[2], variables[VARIABLES], is_collective = *arguments[2] == 'c';
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int failed = ncmpi_create(MPI_COMM_WORLD, "file", NC_CLOBBER | NC_64BIT_DATA, MPI_INFO_NULL, &file);
    failed |= ncmpi_def_dim(file, "time", NC_UNLIMITED, &dimensions[0]);
    failed |= ncmpi_def_dim(file, "x", COLUMNS * ranks, &dimensions[1]);
    for (int index = 0; index < VARIABLES; index++)
        failed |= ncmpi_def_var(file, (char[]){'a' + index, 0}, NC_DOUBLE, 2, dimensions, &variables[index]);
    failed |= ncmpi_enddef(file);
    if (!is_collective) failed |= ncmpi_begin_indep_data(file);

    for (MPI_Offset row = 0; row < atol(arguments[1]); row++) {
        double values[COLUMNS];
        MPI_Offset start[] = {row, COLUMNS * rank}, part[] = {1, COLUMNS};
        for (int index = 0; index < COLUMNS; index++) values[index] = (row * ranks + rank) * COLUMNS + index;
        for (int index = 0; index < VARIABLES; index++)
            failed |= (is_collective ? ncmpi_put_vara_double_all : ncmpi_put_vara_double)(file, variables[index], start, part, values);
    }
    failed |= ncmpi_close(file);
    MPI_Finalize();
    return failed != 0;
}
