# Compiles a model to C, and builds a complete program from that: cmake -B build -DMODEL=my.tflite
cmake_minimum_required(VERSION 3.20)
project(infer C)

set(MODEL "${CMAKE_CURRENT_SOURCE_DIR}/model.tflite" CACHE FILEPATH "The model to compile")
find_program(CIRCLE_REWRITE circle-rewrite REQUIRED)

add_custom_command(
  OUTPUT net.c net.h
  COMMAND "${CIRCLE_REWRITE}" compile "${MODEL}" -o net.c --verify
  DEPENDS "${MODEL}"
  VERBATIM)

add_executable(infer main.c "${CMAKE_CURRENT_BINARY_DIR}/net.c")
target_compile_features(infer PRIVATE c_std_11)
target_include_directories(infer PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
if(NOT MSVC)
  target_compile_options(infer PRIVATE -O2 -Wall -Wextra -Werror)
  target_link_libraries(infer PRIVATE m) # Only a model with floats needs it.
endif()
