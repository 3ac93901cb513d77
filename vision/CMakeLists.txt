tachy_add_layer(vision)
target_link_libraries(tachy_vision PUBLIC tachy::experiment PRIVATE Threads::Threads PNG::PNG ZLIB::ZLIB JPEG::JPEG
                                                            EXPAT::EXPAT exif::exif xxHash::xxhash
                                                            nlohmann_json::nlohmann_json)
