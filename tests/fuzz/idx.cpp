#include "data/idx.h"

#include "../support/temporary_directory.h"
#include "data/files.h"
#include "fuzzer.h"

/// The first byte says how many of the others are the labels' file; the rest are the images'.
void bitfold::read_untrusted(const Tensor& file) {
  static const test::TemporaryDirectory folder;
  std::string_view bytes = text_of(file);
  if (bytes.empty()) return;
  const std::string_view labels = bytes.substr(1, bytes[0] & 0xFF);
  bytes.remove_prefix(1 + labels.size());
  folder.write("labels-idx1-ubyte", labels);
  const ImageSource images = open_idx(folder.write("images-idx3-ubyte", bytes));
  images.load(images.count - 1);
}
