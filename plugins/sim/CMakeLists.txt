tensoryard_add_plugin(sim device.c exchange.c executable.c interop.c memory.c npu.c plugin.c
                      settings.c stream.c support.c work.c)
