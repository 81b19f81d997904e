# CK does not add dispatcher/ from its root: that folder is a CMake project of its own.
cmake_minimum_required(VERSION 3.21)
project(outer LANGUAGES CXX)
add_custom_target(utility)
