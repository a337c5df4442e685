cmake_minimum_required(VERSION 3.18)
project(kflua VERSION 0.1.0 LANGUAGES C)

option(KFLUA_WERROR "Treat compiler warnings as errors" OFF)
set(KFLUA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_search_module(LUA REQUIRED IMPORTED_TARGET lua5.4 lua-5.4 lua54)
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET libcurl libcrypto libuv yaml-0.1 libpcre2-8)
find_program(LUA_PROGRAM NAMES lua5.4 lua54 REQUIRED)

add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${KFLUA_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE KFLUA_VERSION="${PROJECT_VERSION}" KFLUA_LIBEXEC="${CMAKE_INSTALL_FULL_LIBEXECDIR}/kflua")
include_directories(core core/include)
include_directories(SYSTEM ${LUA_INCLUDE_DIRS} ${LIBS_INCLUDE_DIRS})
if(KFLUA_SANITIZE)
  add_compile_options(-fsanitize=${KFLUA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KFLUA_SANITIZE})
endif()

# The Lua library and the stock scripts are compiled in, so nothing needs a search path.
file(GLOB_RECURSE lua_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} lua/kflua/*.lua scripts/*.lua)
list(FILTER lua_files EXCLUDE REGEX "^scripts/dev/")
add_custom_command(
  OUTPUT embedded.c
  COMMAND ${LUA_PROGRAM} cmake/embed.lua ${PROJECT_BINARY_DIR}/embedded.c ${lua_files}
  DEPENDS cmake/embed.lua ${lua_files}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Compiling the Lua files")

# A file named main.c is a program. Every other C file is part of the library.
file(GLOB_RECURSE core_files CONFIGURE_DEPENDS core/*.c)
list(FILTER core_files EXCLUDE REGEX "/main\\.c$")
add_library(core OBJECT ${core_files} ${PROJECT_BINARY_DIR}/embedded.c)
target_link_libraries(core PUBLIC PkgConfig::LIBS Threads::Threads m ${CMAKE_DL_LIBS})

add_executable(kflua core/host/main.c)
target_link_libraries(kflua PRIVATE core PkgConfig::LUA)

add_executable(kflua-supervisor core/local/supervisor/main.c core/local/linux.c)

add_library(shared SHARED)
target_link_libraries(shared PRIVATE core PUBLIC PkgConfig::LUA)
set_target_properties(shared PROPERTIES OUTPUT_NAME kflua VERSION ${PROJECT_VERSION} SOVERSION 0)

# The module takes Lua's symbols from the interpreter that loads it.
add_library(module MODULE)
target_link_libraries(module PRIVATE core)
set_target_properties(module PROPERTIES OUTPUT_NAME kflua PREFIX "")

install(TARGETS kflua shared)
install(TARGETS kflua-supervisor DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/kflua)
install(TARGETS module DESTINATION lib/lua/5.4)
install(FILES core/include/kflua.h TYPE INCLUDE)
