tachy_add_layer(vision
  classifier.cpp
  dataset.cpp
  evaluate.cpp
  loader.cpp
  onnx.cpp
  train.cpp
  trainer.cpp
  wide_resnet.cpp
  detail/fit.cpp
  detail/mirroring.cpp
  detail/models.cpp
  detail/reading.cpp
  detail/splits.cpp
  formats/cifar.cpp
  formats/class_folders.cpp
  formats/codecs.cpp
  formats/files.cpp
  formats/idx.cpp
  formats/orientation.cpp
  formats/pickle.cpp
  formats/pictures.cpp
)
target_link_libraries(tachy_vision PUBLIC tachy::experiment PRIVATE Threads::Threads PNG::PNG ZLIB::ZLIB JPEG::JPEG
                                                            EXPAT::EXPAT ${EXIF_LIBRARY})
target_include_directories(tachy_vision SYSTEM PRIVATE ${EXIF_INCLUDE_DIR})
