file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
tachy_add_layer(vision ${sources})
target_link_libraries(tachy_vision PUBLIC tachy::experiment PRIVATE Threads::Threads PNG::PNG ZLIB::ZLIB JPEG::JPEG
                                                            EXPAT::EXPAT ${EXIF_LIBRARY})
target_include_directories(tachy_vision SYSTEM PRIVATE ${EXIF_INCLUDE_DIR})
