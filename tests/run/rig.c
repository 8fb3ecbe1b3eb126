#include "rig.h"

#include <time.h>

/* Only a broken build waits this long. */
enum { PATIENCE_SECONDS = 30 };

void rig_expect(ty_status status, ty_status wanted, const ty_error *error, const char *words,
                const char *file, int line) {
    const char *message = status != TY_OK ? error->message : "";
    if (status != wanted || strstr(message, words) == NULL ||
        (status != TY_OK && error->status != status)) {
        print_error("got %s \"%s\", not %s with \"%s\"\n", ty_status_name(status), message,
                    ty_status_name(wanted), words);
        _fail(file, line);
    }
}

static uint64_t figure(const char *message, const char *name) {
    const char *found = strstr(message, name);
    return found != NULL ? strtoull(found + strlen(name), NULL, 10) : UINT32_MAX;
}

static void add_totals(rig_totals *totals, const char *message) {
    totals->devices++;
    totals->opens += figure(message, " opens=");
    totals->closes += figure(message, " closes=");
    totals->streams += figure(message, " streams=");
    totals->faults += figure(message, " faults=");
    totals->misuses += figure(message, " misuses=");
    totals->leaks += figure(message, " leaks=");
}

static void take_log(void *user, ty_log_level level, const char *message) {
    rig *bench = user;
    (void)level;
    pthread_mutex_lock(&bench->lock);
    size_t used = strlen(bench->log);
    (void)snprintf(bench->log + used, sizeof bench->log - used, "%s\n", message);
    pthread_cond_broadcast(&bench->changed);
    if (strstr(message, ": totals:") != NULL) {
        add_totals(&bench->totals, message);
    }
    if (bench->held != NULL && strcmp(message, bench->held) == 0) {
        struct timespec deadline = {.tv_sec = time(NULL) + PATIENCE_SECONDS};
        while (strstr(bench->log, bench->awaited) == NULL && !bench->gave_up) {
            bench->gave_up = pthread_cond_timedwait(&bench->changed, &bench->lock, &deadline) != 0;
        }
    }
    pthread_mutex_unlock(&bench->lock);
}

void rig_hold(rig *bench, const char *held, const char *awaited) {
    pthread_mutex_lock(&bench->lock);
    bench->held = held;
    bench->awaited = awaited;
    pthread_mutex_unlock(&bench->lock);
}

void rig_say(rig *bench, const char *line) {
    take_log(bench, TY_LOG_INFO, line);
}

bool rig_logged(rig *bench, const char *words) {
    pthread_mutex_lock(&bench->lock);
    bool found = strstr(bench->log, words) != NULL;
    pthread_mutex_unlock(&bench->lock);
    return found;
}

ty_status rig_configure(ty_config *config, const char *settings, ty_error *error) {
    ty_status status = TY_OK;
    while (status == TY_OK && *(settings += strspn(settings, " ")) != '\0') {
        int length = (int)strcspn(settings, " ");
        char word[1024];
        (void)snprintf(word, sizeof word, "%s%.*s",
                       strncmp(settings, "sim", 3) == 0 ? "device." : "", length, settings);
        size_t key_length = strcspn(word, "=");
        word[key_length] = '\0';
        status = ty_config_set(config, word, word + key_length + 1, error);
        settings += length;
    }
    return status;
}

ty_status rig_try_open(rig *bench, const char *settings, ty_error *error) {
    *bench = (rig){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    ty_config *config = NULL;
    ty_status status = ty_config_create(&config, error);
    if (status == TY_OK) {
        ty_config_set_log(config, take_log, bench);
        status = ty_config_set(config, "core.plugin_path", PLUGIN_FOLDER, error);
    }
    if (status == TY_OK) {
        status =
            rig_configure(config, "core.probe=inline core.fallback=forbid core.threads=2", error);
    }
    if (status == TY_OK) {
        status = rig_configure(config, settings, error);
    }
    if (status == TY_OK) {
        status = ty_context_create(config, &bench->context, error);
    }
    ty_config_release(config);
    return status;
}

void rig_open(rig *bench, const char *format, ...) {
    char settings[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(settings, sizeof settings, format, arguments);
    va_end(arguments);
    ty_error error;
    assert_ok(rig_try_open(bench, settings, &error));
}

void rig_close(rig *bench) {
    ty_context_release(bench->context);
    const rig_totals *totals = &bench->totals;
    if (totals->devices == 0 || totals->opens != totals->closes || totals->misuses != 0 ||
        totals->leaks != 0 || bench->gave_up) {
        fail_msg("the context is still alive, a device was left open, misused or leaked on, or a "
                 "held thread gave up:\n%s",
                 bench->log);
    }
}

ty_session *rig_session(rig *bench, ty_model *model, const char *settings) {
    ty_error error;
    ty_config *overrides = NULL;
    if (settings != NULL) {
        assert_ok(ty_config_create(&overrides, &error));
        assert_ok(rig_configure(overrides, settings, &error));
    }
    ty_session *session = NULL;
    assert_ok(ty_session_create(bench->context, model, overrides, &session, &error));
    ty_config_release(overrides);
    return session;
}

static uint32_t read_counters(rig *bench, const char *device, ty_counter *counters,
                              uint32_t capacity) {
    for (uint32_t i = 0; i < ty_context_device_count(bench->context); i++) {
        ty_error error;
        ty_device_info info = {.struct_size = sizeof info};
        assert_ok(ty_context_device(bench->context, i, &info, &error));
        if (strcmp(info.name, device) == 0) {
            return ty_context_device_counters(bench->context, i, counters, capacity);
        }
    }
    fail_msg("there is no device %s", device);
    return 0;
}

bool rig_is_open(rig *bench, const char *device) {
    ty_counter counter;
    return read_counters(bench, device, &counter, 1) != 0;
}

uint64_t rig_counter(rig *bench, const char *device, const char *name) {
    ty_counter counters[64];
    uint32_t count = read_counters(bench, device, counters, COUNT(counters));
    for (uint32_t i = 0; i < count; i++) {
        if (strcmp(counters[i].name, name) == 0) {
            return counters[i].value;
        }
    }
    assert_int_equal(count, 0);
    return 0;
}

ty_plan_summary summary_of(const ty_plan *plan) {
    ty_plan_summary summary = {.struct_size = sizeof summary};
    assert_int_equal(ty_plan_get_summary(plan, &summary, NULL), TY_OK);
    return summary;
}

ty_plan_device device_of(const ty_plan *plan, const char *name) {
    ty_plan_device device = {.struct_size = sizeof device};
    for (uint32_t i = 0; ty_plan_get_device(plan, i, &device, NULL) == TY_OK; i++) {
        if (strcmp(device.name, name) == 0) {
            return device;
        }
    }
    return (ty_plan_device){0};
}

ty_plan_summary last_summary(ty_session *session) {
    ty_plan *plan = ty_session_last_plan(session);
    ty_plan_summary summary = summary_of(plan);
    ty_plan_release(plan);
    return summary;
}

ty_plan_device last_device(ty_session *session, const char *name) {
    ty_plan *plan = ty_session_last_plan(session);
    ty_plan_device device = device_of(plan, name);
    ty_plan_release(plan);
    return device;
}
