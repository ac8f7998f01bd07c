cmake_minimum_required(VERSION 3.26)
project(thalweg VERSION ${SKBUILD_PROJECT_VERSION} LANGUAGES CXX)

option(THALWEG_WERROR "Treat compiler warnings as errors" OFF)
set(THALWEG_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Link-time optimisation could move one SIMD target's instructions into another's code.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# xsimd has no package on PyPI, but pythran's wheel carries its headers unmodified.
find_package(xsimd 14 CONFIG QUIET)
if(NOT xsimd_FOUND)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('pythran').submodule_search_locations[0])"
    OUTPUT_VARIABLE pythran_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  add_library(xsimd INTERFACE)
  target_include_directories(xsimd SYSTEM INTERFACE ${pythran_folder})
endif()

add_library(settings INTERFACE)
target_include_directories(settings INTERFACE cpp)
target_link_libraries(settings INTERFACE xsimd Threads::Threads)
if(NOT MSVC)
  # Only the formulas decide what is fused, so an array's edge rounds as its middle does.
  target_compile_options(settings INTERFACE -Wall -Wextra -Wno-psabi -ffp-contract=off -fno-math-errno
                                            $<$<BOOL:${THALWEG_WERROR}>:-Werror>)
endif()
if(THALWEG_SANITIZE)
  target_compile_options(settings INTERFACE -fsanitize=${THALWEG_SANITIZE}
                                            -fno-sanitize-recover=all -O1 -g1)
  target_compile_definitions(settings INTERFACE THALWEG_SANITIZED)
  target_link_options(settings INTERFACE -fsanitize=${THALWEG_SANITIZE})
endif()

file(GLOB sources CONFIGURE_DEPENDS cpp/bindings/*.cpp cpp/runtime/*.cpp cpp/train/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${sources})
target_link_libraries(_core PRIVATE settings)
target_compile_definitions(
  _core PRIVATE THALWEG_VERSION="${PROJECT_VERSION}"
                THALWEG_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")

function(add_simd_target name)
  add_library(${name} OBJECT cpp/kernels/table.cpp)
  target_compile_definitions(${name} PRIVATE THALWEG_TARGET=${name} THALWEG_TARGET_NAME="${name}")
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(${name} PRIVATE settings)
  target_link_libraries(_core PRIVATE ${name})
endfunction()

if(CMAKE_OSX_ARCHITECTURES)
  set(processor ${CMAKE_OSX_ARCHITECTURES})
else()
  set(processor ${CMAKE_SYSTEM_PROCESSOR})
endif()
if(processor MATCHES "^(x86_64|AMD64|amd64)$")
  target_compile_definitions(settings INTERFACE THALWEG_X86)
  add_simd_target(baseline)
  if(MSVC)
    add_simd_target(avx2 /arch:AVX2)
    add_simd_target(avx512 /arch:AVX512)
  else()
    add_simd_target(avx2 -mavx2 -mfma -mf16c)
    add_simd_target(avx512 -mavx512f -mavx512cd -mavx512dq -mavx512vl -mavx512bw -mfma
                    -mprefer-vector-width=512)
  endif()
elseif(processor MATCHES "^(aarch64|arm64)$")
  add_simd_target(neon)
else()
  message(FATAL_ERROR "thalweg runs on x86-64 and 64-bit Arm, not on ${processor}")
endif()

install(TARGETS _core LIBRARY DESTINATION thalweg)
