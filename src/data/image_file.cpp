// libjpeg and libpng report errors by longjmp. So each decoder keeps its state in an object outside
// the function that calls setjmp, and that function has no local with a destructor.
#include "data/image_file.h"

// jpeglib.h needs FILE, and jerror.h needs jpeglib.h.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on
#include <png.h>

#include <array>
#include <csetjmp>
#include <string>
#include <string_view>

#include "data/files.h"

namespace bitfold {
namespace {

/// The orientation tag in the first directory of EXIF data, or 1, which is upright.
int exif_orientation(std::string_view exif) {
  const bool big_endian = exif.starts_with("MM");
  const auto number = [&](uint64_t offset, size_t width) {
    uint64_t value = 0;
    for (size_t i = 0; i < width && offset + width <= exif.size(); ++i) {
      value = value << 8 | (exif[offset + (big_endian ? i : width - 1 - i)] & 0xFF);
    }
    return value;
  };
  constexpr uint64_t kOrientationTag = 0x0112;
  constexpr uint64_t kEntryBytes = 12;
  const uint64_t directory = number(4, 4);
  for (uint64_t index = 0; index < number(directory, 2); ++index) {
    const uint64_t entry = directory + 2 + index * kEntryBytes;
    if (number(entry, 2) == kOrientationTag) return static_cast<int>(number(entry + 8, 2));
  }
  return 1;
}

/// JPEG files hold inks inverted, so that each value is the share of light that passes.
Image inks_to_rgb(const Image& inks) {
  Image rgb(inks.size, 3);
  for (size_t pixel = 0; pixel < inks.pixels.size() / 4; ++pixel) {
    const uint8_t* ink = &inks.pixels[pixel * 4];
    for (int channel = 0; channel < 3; ++channel) {
      rgb.pixels[pixel * 3 + channel] = (ink[channel] * ink[3] + 127) / 255;
    }
  }
  return rgb;
}

class JpegDecoder {
 public:
  JpegDecoder() = default;
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Image decode(std::string_view file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = [](j_common_ptr jpeg, int /*level*/) {
      if (jpeg->err->msg_code == JWRN_JPEG_EOF) stop(jpeg);
    };
    if (!decompress(file)) bad_input("cannot decode the JPEG image: {}", message_.data());
    return upright(image_.channels == 4 ? inks_to_rgb(image_) : std::move(image_), orientation_);
  }

 private:
  [[noreturn]] static void stop(j_common_ptr jpeg) {
    auto* self = static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, self->message_.data());
    std::longjmp(self->on_error_, 1);
  }

  bool decompress(std::string_view file) {
    if (setjmp(on_error_) != 0) return false;
    jpeg_create_decompress(&jpeg_);
    jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.size() > 6 && data.starts_with("Exif"))
        orientation_ = exif_orientation(data.substr(6));
    }
    check_image_size({jpeg_.image_height, jpeg_.image_width});
    const int channels = jpeg_.num_components;
    if (channels != 1 && channels != 3 && channels != 4) {
      bad_input("the JPEG image has {} channels; save it as grey or RGB", channels);
    }
    jpeg_start_decompress(&jpeg_);
    image_ = Image({jpeg_.output_height, jpeg_.output_width}, jpeg_.output_components);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      uint8_t* row = image_.at(jpeg_.output_scanline);
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
    return true;
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  Image image_;
  int orientation_ = 1;
};

class PngDecoder {
 public:
  PngDecoder()
      : png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop, ignore_warning)),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Image decode(std::string_view file) {
    if (info_ == nullptr) throw std::bad_alloc();
    unread_ = file;
    if (!decompress()) bad_input("cannot decode the PNG image: {}", message_);
    png_uint_32 length = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &length, &exif);
    return upright(std::move(image_), exif_orientation({reinterpret_cast<char*>(exif), length}));
  }

 private:
  static void ignore_warning(png_structp /*png*/, png_const_charp /*message*/) {}

  [[noreturn]] static void stop(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  static void supply(png_structp png, png_bytep target, size_t length) {
    std::string_view& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (length > unread.size()) png_error(png, "it is truncated");
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(target), length));
  }

  bool decompress() {
    if (setjmp(png_jmpbuf(png_)) != 0) return false;
    png_set_read_fn(png_, this, supply);
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    image_ = Image({png_get_image_height(png_, info_), png_get_image_width(png_, info_)},
                   png_get_channels(png_, info_));
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t y = 0; y < image_.size.height; ++y) png_read_row(png_, image_.at(y), nullptr);
    }
    png_read_end(png_, info_);
    return true;
  }

  std::string message_;
  png_structp png_;
  png_infop info_;
  std::string_view unread_;
  Image image_;
};

}  // namespace

bool is_image_file(const std::filesystem::path& path) {
  const std::string extension = extension_of(path);
  return extension == ".jpg" || extension == ".jpeg" || extension == ".jfif" || extension == ".png";
}

Image read_image(const std::filesystem::path& path) {
  const Tensor bytes = map_bytes(path);
  const std::string_view file = text_of(bytes);
  return with_context(path.string(), [&] {
    if (file.starts_with("\xFF\xD8")) return JpegDecoder().decode(file);
    if (file.starts_with("\x89PNG")) return PngDecoder().decode(file);
    bad_input("it is {}; convert or remove it", file.empty() ? "empty" : "not a JPEG or PNG image");
  });
}

}  // namespace bitfold
