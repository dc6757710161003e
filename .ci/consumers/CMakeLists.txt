# indirect.c, linked in each of the ways that CMake has.
cmake_minimum_required(VERSION 3.16)
project(consumer C)
add_compile_options(-fno-builtin)

find_package(s2alloc 0.1 REQUIRED)
add_executable(shared indirect.c)
target_link_libraries(shared s2alloc::s2alloc)
add_executable(static indirect.c)
target_link_libraries(static s2alloc::static)

find_package(PkgConfig REQUIRED)
pkg_check_modules(S2ALLOC REQUIRED IMPORTED_TARGET s2alloc)
add_executable(imported indirect.c)
target_link_libraries(imported PkgConfig::S2ALLOC)
