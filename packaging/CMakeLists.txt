# What an install holds beside programs, libraries and headers.

# An install can move, so its pkg-config files find it from where they are. Under /usr they name it,
# so that pkg-config can leave the system's folders out of the flags.
file(RELATIVE_PATH pc_prefix "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
string(REGEX REPLACE "/$" "" pc_prefix "\${pcfiledir}/${pc_prefix}")
if(CMAKE_INSTALL_PREFIX STREQUAL "/usr")
  set(pc_prefix /usr)
endif()
file(RELATIVE_PATH pc_libdir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_LIBDIR}")
file(RELATIVE_PATH pc_includedir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
function(add_pkg_config name description requires libraries)
  configure_file(package.pc.in ${name}.pc @ONLY)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/${name}.pc"
          DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig" COMPONENT development)
endfunction()
add_pkg_config(tensoryard "Runs tensor graphs on whatever devices a machine has" "" "")
add_pkg_config(tensoryard-onnx "Tensoryard's reader of ONNX files" tensoryard "")
add_pkg_config(tensoryard-sdk "The static kit for Tensoryard plugins" "" "-lm -ldl -pthread")

install(FILES man/tensoryard.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1" COMPONENT tools)
install(FILES man/tensoryard.ini.5 DESTINATION "${CMAKE_INSTALL_MANDIR}/man5" COMPONENT tools)
install(FILES man/tensoryard-check.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1"
        COMPONENT development)

set(bash_folder "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
install(FILES completion/tensoryard.sh DESTINATION "${bash_folder}" RENAME tensoryard COMPONENT tools)
install(FILES completion/tensoryard.sh DESTINATION "${bash_folder}" RENAME tensoryard-check
        COMPONENT development)
set(TENSORYARD_ZSH_DIR "${CMAKE_INSTALL_DATADIR}/zsh/site-functions" CACHE STRING
    "Where zsh's completion is installed")
install(FILES completion/_tensoryard DESTINATION "${TENSORYARD_ZSH_DIR}" COMPONENT tools)

# An install never overwrites an operator's settings: packages copy this one to /etc themselves.
install(FILES tensoryard.ini DESTINATION "${CMAKE_INSTALL_DATADIR}/tensoryard" COMPONENT tools)

if(TENSORYARD_EXAMPLES)
  install(FILES man/tensoryard-llm.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1" COMPONENT llm)
  install(FILES completion/tensoryard.sh DESTINATION "${bash_folder}" RENAME tensoryard-llm
          COMPONENT llm)
endif()
