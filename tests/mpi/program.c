/* An application as one rank, on the machine's settings.

       test-mpi-program none|single|multiple [serve]

   It starts MPI itself at that level of threading, or not at all. Then it serves; or, in two
   contexts one after the other, it prints a result, says "waiting", and runs again after a line on
   standard input. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <tensoryard/tensoryard.h>

static bool run(ty_session *session, ty_error *error) {
    float x[] = {1, 2, 3};
    float y[2];
    ty_tensor *input = NULL;
    ty_tensor *output = NULL;
    bool failed = ty_tensor_borrow(TY_F32, 1, (int64_t[]){3}, x, &input, error) ||
                  ty_session_run(session, &input, 1, &output, 1, error) ||
                  ty_tensor_read(output, y, sizeof y, error);
    if (!failed) {
        printf("%g %g\n", y[0], y[1]);
    }
    ty_tensor_release(input);
    ty_tensor_release(output);
    return failed;
}

static bool pause_for_a_line(void) {
    char line[16];
    puts("waiting");
    (void)fflush(stdout);
    return fgets(line, sizeof line, stdin) == NULL && ferror(stdin);
}

static bool use_a_context(ty_error *error) {
    float w[] = {1, 0, -1, 0, 1, 1};
    float b[] = {0.5F, 0.5F};
    ty_model *model = NULL;
    ty_context *context = NULL;
    ty_session *session = NULL;
    bool failed = ty_model_create("linear", &model, error);
    ty_graph *graph = ty_graph_create(model, "main");
    ty_output(graph, "y",
              ty_linear(graph, ty_input(graph, "x", TY_F32, 1, (int64_t[]){3}),
                        ty_constant(graph, TY_F32, 2, (int64_t[]){2, 3}, w),
                        ty_constant(graph, TY_F32, 1, (int64_t[]){2}, b)));
    failed = ty_graph_finish(graph, error) || failed || ty_context_create(NULL, &context, error) ||
             ty_session_create(context, model, NULL, &session, error) || run(session, error) ||
             pause_for_a_line() || run(session, error);
    ty_session_release(session);
    ty_context_release(context);
    ty_model_release(model);
    return failed;
}

int main(int argc, char **argv) {
    const char *level = argc > 1 ? argv[1] : "none";
    bool starts_mpi = strcmp(level, "none") != 0;
    /* It would catch any message that the plugin sent on the program's communicator. */
    MPI_Request stray = MPI_REQUEST_NULL;
    static char space[1 << 16];
    if (starts_mpi) {
        int given = 0;
        MPI_Init_thread(NULL, NULL,
                        strcmp(level, "single") == 0 ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE,
                        &given);
        MPI_Irecv(space, sizeof space, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
                  &stray);
    }
    ty_error error = {0};
    bool serves = argc > 2;
    bool failed = serves && ty_command_run(NULL, "serve", &error) != TY_OK;
    for (int i = 0; i < 2 && !serves && !failed; i++) {
        failed = use_a_context(&error);
    }
    if (failed) {
        (void)fprintf(stderr, "program: %s\n", error.message);
    }
    int started = 0;
    MPI_Initialized(&started);
    puts(started ? "MPI is started" : "MPI is not started");
    if (starts_mpi) {
        MPI_Status status;
        int cancelled = 0;
        MPI_Cancel(&stray);
        MPI_Wait(&stray, &status);
        MPI_Test_cancelled(&status, &cancelled);
        puts(cancelled ? "no stray message" : "a stray message");
        MPI_Finalize();
    }
    return failed;
}
