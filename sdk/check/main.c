#include "check.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: tensoryard-check PLUGIN.so [OPTION]...\n"
    "Checks a Tensoryard plugin against the requirements of the plugin ABI.\n"
    "\n"
    "  --device ID      the device to check; the first by default\n"
    "  --set KEY=VALUE  an option of the plugin or its devices\n"
    "  --only TEXT      only checks whose name has TEXT, or with ^TEXT starts so; may be repeated\n"
    "  --skip TEXT      leave such checks out; may be repeated\n"
    "  --every N        only every Nth op case\n"
    "  --list           print the names of the checks, and run none\n"
    "  --jobs N         processes that check side by side (1)\n"
    "  --threads N      CPU threads that the plugin may use (2)\n"
    "  --timeout N      seconds after which one check counts as hung (120)\n"
    "  --cache FOLDER   where the plugin may keep its caches\n"
    "  --inline         run in this process, for a debugger\n"
    "  --verbose        print every check, and the plugin's log\n"
    "  --json           print one JSON document\n"
    "  --help           print this text\n"
    "  --version        print the version\n"
    "\n"
    "Exit status: 0 nothing failed; 1 something did; 2 bad usage; 77 the plugin has no device.\n";

#ifdef __SANITIZE_ADDRESS__
/* One check asks for more memory than there is, which must fail and not abort. */
TY_EXPORT const char *__asan_default_options(void) {
    return "allocator_may_return_null=1";
}
#endif

static void print_log(void *context, ty_log_level level, const char *message) {
    const options *chosen = context;
    if (chosen->verbose || level <= TY_LOG_WARNING) {
        (void)fprintf(stderr, "plugin: %s\n", message);
    }
}

static bool read_count(const char *name, uint32_t most, uint32_t *out_count) {
    char *rest = NULL;
    long count = strtol(optarg, &rest, 10);
    if (*rest != '\0' || count < 1 || count > (long)most) {
        (void)fprintf(stderr, "tensoryard-check: --%s wants a number from 1 to %u, not \"%s\"\n",
                      name, most, optarg);
        return false;
    }
    *out_count = (uint32_t)count;
    return true;
}

static bool add_pattern(const char *name, patterns *list) {
    if (list->count == MOST_PATTERNS) {
        (void)fprintf(stderr, "tensoryard-check: --%s is given over %d times\n", name,
                      MOST_PATTERNS);
        return false;
    }
    list->items[list->count++] = optarg;
    return true;
}

static bool read_option(int letter, const char *name, options *chosen) {
    switch (letter) {
    case 'd':
        chosen->hosting.device_id = optarg;
        return true;
    case 'c':
        chosen->hosting.cache_folder = optarg;
        return true;
    case 's':
        return add_pattern(name, &chosen->settings);
    case 'o':
        return add_pattern(name, &chosen->only);
    case 'k':
        return add_pattern(name, &chosen->skip);
    case 'e':
        return read_count(name, 100000, &chosen->every);
    case 'j':
        return read_count(name, MOST_JOBS, &chosen->jobs);
    case 't':
        return read_count(name, 4096, &chosen->hosting.thread_count);
    case 'T':
        return read_count(name, 100000, &chosen->timeout);
    default:
        chosen->list |= letter == 'l';
        chosen->in_process |= letter == 'i';
        chosen->verbose |= letter == 'v';
        chosen->json |= letter == 'J';
        return letter != '?';
    }
}

int main(int count, char **arguments) {
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'},  {"set", required_argument, NULL, 's'},
        {"only", required_argument, NULL, 'o'},    {"skip", required_argument, NULL, 'k'},
        {"every", required_argument, NULL, 'e'},   {"jobs", required_argument, NULL, 'j'},
        {"threads", required_argument, NULL, 't'}, {"timeout", required_argument, NULL, 'T'},
        {"cache", required_argument, NULL, 'c'},   {"list", no_argument, NULL, 'l'},
        {"inline", no_argument, NULL, 'i'},        {"verbose", no_argument, NULL, 'v'},
        {"json", no_argument, NULL, 'J'},          {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},       {NULL, 0, NULL, 0},
    };
    options chosen = {.every = 1, .jobs = 1, .timeout = 120, .hosting.thread_count = 2};
    int index = 0;
    for (int letter; (letter = getopt_long(count, arguments, "", known, &index)) != -1;) {
        if (letter == 'h' || letter == 'V') {
            (void)fputs(letter == 'h' ? usage : "tensoryard-check " TY_VERSION "\n", stdout);
            return EXIT_PASSED;
        }
        if (!read_option(letter, known[index].name, &chosen)) {
            return EXIT_USAGE;
        }
    }
    if (chosen.list) {
        report_names(&chosen);
        return EXIT_PASSED;
    }
    if (optind + 1 != count) {
        (void)fputs("tensoryard-check: give the path of one plugin library; see --help\n", stderr);
        return EXIT_USAGE;
    }
    chosen.jobs = chosen.in_process ? 1 : chosen.jobs;
    chosen.hosting.path = arguments[optind];
    chosen.hosting.settings = chosen.settings.items;
    chosen.hosting.setting_count = chosen.settings.count;
    chosen.hosting.log = print_log;
    chosen.hosting.log_context = &chosen;
    return supervise(&chosen);
}
