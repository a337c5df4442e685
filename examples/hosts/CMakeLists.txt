# Builds the hosts against an installed kflua: cmake -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.18)
project(kflua-hosts LANGUAGES C)

find_package(kflua 0.1 REQUIRED)

foreach(host minimal epoll_daemon own_state no_script)
  add_executable(${host} ${host}.c)
  target_link_libraries(${host} PRIVATE kflua::kflua)
endforeach()

add_executable(minimal_static minimal.c)
target_link_libraries(minimal_static PRIVATE kflua::static)
