#include "link/launch.h"

#include <stdlib.h>

#define EXAMPLE "mpirun -n 1 tensoryard run MODEL --devices mpi : -n 2 tensoryard serve"

/* 0 if it is not set. */
static long number_in(const char *variable) {
    const char *text = secure_getenv(variable);
    return text != NULL ? strtol(text, NULL, 10) : 0;
}

/* The variables of Open MPI's launcher, of PMI (MPICH, Slurm) and of PMIx, which gives no size. */
static bool has_company(void) {
    long size = number_in("OMPI_COMM_WORLD_SIZE");
    size = size != 0 ? size : number_in("PMI_SIZE");
    if (size != 0) {
        return size > 1;
    }
    return secure_getenv("PMIX_RANK") != NULL && number_in("SLURM_STEP_NUM_TASKS") != 1;
}

ty_status launch_check(bool insists, ty_error *error) {
    if (!has_company()) {
        return ty_fail(
            error, TY_NOT_FOUND,
            "this process is not one of several ranks of an MPI job. Start one with: " EXAMPLE);
    }
    if (!insists && number_in("OMPI_NUM_APP_CTX") == 1) {
        return ty_fail(error, TY_NOT_FOUND,
                       "all ranks were given one command, so servers are looked for only if "
                       "core.devices names mpi");
    }
    return TY_OK;
}
