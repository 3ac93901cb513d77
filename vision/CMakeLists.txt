file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
tachy_add_layer(vision ${sources})
target_link_libraries(tachy_vision PUBLIC tachy::experiment PRIVATE Threads::Threads PNG::PNG ZLIB::ZLIB JPEG::JPEG
                                                            EXPAT::EXPAT exif::exif xxHash::xxhash)
