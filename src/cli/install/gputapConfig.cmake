# find_package(gputap) gives the target gputap::gputap, and the path to preload in gputap_PRELOAD_LIBRARY.

get_filename_component(_gputap_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_gputap_prefix "${_gputap_prefix}/../../.." ABSOLUTE)

if(NOT TARGET gputap::gputap)
  add_library(gputap::gputap SHARED IMPORTED)
  set_target_properties(gputap::gputap PROPERTIES
    IMPORTED_LOCATION "${_gputap_prefix}/lib/libgputap.so"
    IMPORTED_SONAME libgputap.so
    INTERFACE_INCLUDE_DIRECTORIES "${_gputap_prefix}/include"
    INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS}")
endif()
set(gputap_PRELOAD_LIBRARY "${_gputap_prefix}/lib/libgputap_preload.so")
unset(_gputap_prefix)
