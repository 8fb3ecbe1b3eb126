/* The command line. */
#ifndef LLM_OPTIONS_H
#define LLM_OPTIONS_H

#include "text.h"

#include <tensoryard/context.h>

/* A number that was not given. */
enum { UNSET = -1 };
enum { MOST_RUNS = 1000 };

typedef struct options {
    const char *model;
    const char *prompt;
    const char *prompt_file;
    const char *token_ids;
    const char *perplexity;
    const char *logits;
    const char *trace;
    int64_t tokens;
    int64_t context;
    int64_t batch;
    int64_t seed;
    int64_t chunks;
    int64_t prefill;
    int64_t runs;
    double temperature;
    double top_p;
    double warmup;
    bool bench;
    bool tokenize;
    bool literal;
    bool ignore_end;
    bool dry_run;
    bool json;
    bool verbose;
    bool help;
    bool version;
    ty_config *config; /* the machine's settings, then those of the flags */
} options;

/* `json`, `help` and `version` are set even after a failure. The caller releases `config`. */
ty_status options_parse(int count, char **arguments, options *out_options, ty_error *error);
void options_describe(buffer *text);

#endif
