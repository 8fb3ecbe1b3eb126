tensoryard_add_plugin(sim device.c exchange.c executable.c interop.c memory.c plugin.c settings.c stream.c
                      support.c work.c)
