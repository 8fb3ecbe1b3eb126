# Gives the first parameter of every kernel in a PTX file one name, by which nvidia.cuh finds it.
#   cmake -DPTX=FILE -P for_nvidia.cmake
file(READ "${PTX}" text)
string(REGEX MATCHALL "\\.entry [a-z0-9_]+" entries "${text}")
foreach(entry IN LISTS entries)
  string(REPLACE ".entry " "" kernel "${entry}")
  string(REPLACE " ${kernel}_param_0" " first_parameter" text "${text}")
  string(REPLACE "[${kernel}_param_0" "[first_parameter" text "${text}")
endforeach()
file(WRITE "${PTX}" "${text}")
