#include "data/array_file.h"

#include <zip.h>

#include <array>
#include <deque>
#include <tuple>
#include <utility>

#include "data/files.h"

namespace bitfold {
namespace {

constexpr std::string_view kMemberSuffix = ".npy";

using ZipSource = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;

/// Opens an archive on `source`, and shares it with the caller. Null if it holds no archive.
zip_t* open_archive(const ZipSource& source, int flags) {
  if (!source) throw std::bad_alloc();
  zip_t* archive = zip_open_from_source(source.get(), flags, nullptr);
  if (archive != nullptr) zip_source_keep(source.get());
  return archive;
}

void copy_source(const ZipSource& source, AtomicFile& file) {
  std::vector<std::byte> piece(size_t{1} << 20);
  int64_t length = zip_source_open(source.get());
  while (length >= 0 && (length = zip_source_read(source.get(), piece.data(), piece.size())) > 0) {
    file.write(std::span(piece).first(length));
  }
  if (length < 0)
    fail("cannot make the archive: {}", zip_error_strerror(zip_source_error(source.get())));
}

}  // namespace

bool is_array_file(const std::filesystem::path& path) {
  const std::string extension = extension_of(path);
  return extension == ".npy" || extension == ".npz";
}

ArrayFile::ArrayFile(const std::filesystem::path& path, Tensor bytes)
    : bytes_(std::move(bytes)), archive_(nullptr, zip_discard) {
  if (bytes_.size() == 0) bad_input("the file is empty");
  if (!text_of(bytes_).starts_with("PK")) {
    names_.emplace_back();
    return;
  }
  stream_ = std::fopen(path.c_str(), "rb");
  if (stream_ == nullptr) bad_input("it cannot be opened");
  const ZipSource source(zip_source_filep_create(stream_, 0, -1, nullptr), zip_source_free);
  archive_.reset(open_archive(source, ZIP_RDONLY));
  if (!archive_) bad_input("the archive is truncated or damaged; write it again with numpy.savez");
  for (int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    const char* member = zip_get_name(archive_.get(), index, ZIP_FL_ENC_RAW);
    const std::string_view name = member == nullptr ? "" : member;
    if (name.ends_with(kMemberSuffix) && !name.starts_with("__MACOSX/")) {
      names_.emplace_back(name.substr(0, name.size() - kMemberSuffix.size()));
    }
  }
  if (names_.empty()) bad_input("the archive holds no NumPy arrays; write it with numpy.savez");
}

StoredArray ArrayFile::open(const std::string& name) const {
  if (!archive_) return parse_npy(bytes_);
  return with_context(fmt::format("array '{}'", name),
                      [&] { return parse_npy(member_bytes(name + std::string(kMemberSuffix))); });
}

Tensor ArrayFile::member_bytes(const std::string& member) const {
  zip_stat_t facts;
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen(archive_.get(), member.c_str(), ZIP_FL_ENC_RAW), zip_fclose);
  if (!file || zip_stat(archive_.get(), member.c_str(), ZIP_FL_ENC_RAW, &facts) != 0) {
    bad_input("it cannot be read: {}", zip_strerror(archive_.get()));
  }
  const auto read = [&](std::span<std::byte> piece) {
    const int64_t length = zip_fread(file.get(), piece.data(), piece.size());
    if (length < 0) bad_input("it is damaged: {}", zip_file_strerror(file.get()));
    return length;
  };
  const auto fill = [&](std::span<std::byte> piece) {
    if (read(piece) != std::ssize(piece)) bad_input("it is truncated or damaged");
  };
  const auto size = static_cast<int64_t>(facts.size);
  if (size < 0) bad_input("it is damaged: its size is out of range");

  std::array<std::byte, 1> one_byte{};
  if (facts.comp_method != ZIP_CM_STORE) {
    Tensor bytes = unpack_bytes(size, fill);
    read(one_byte);  // The checksum is verified on reading past the end.
    return bytes;
  }
  // libzip does not tell where a member starts, but its stream does after one byte is read.
  fill(one_byte);
  const int64_t begin = ftello(stream_) - 1;
  if (size > bytes_.size() - begin) bad_input("it is truncated");
  return bytes_.rows(begin, begin + size);
}

void write_npy(const Tensor& array, AtomicFile& file) {
  const std::string header = npy_header(array);
  file.write(std::as_bytes(std::span(header)));
  file.write({array.data(), static_cast<size_t>(array.bytes())});
}

void write_npz(std::span<const NamedArray> arrays, AtomicFile& file) {
  const ZipSource target(zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(open_archive(target, ZIP_TRUNCATE), zip_discard);
  if (!archive) throw std::bad_alloc();
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("cannot make the archive: {}", zip_strerror(archive.get()));
  };

  std::deque<std::string> headers;
  for (const NamedArray& array : arrays) {
    std::string& header = headers.emplace_back(npy_header(array.values));
    Tensor values = array.values;
    const std::array<zip_buffer_fragment_t, 2> fragments{{
        {reinterpret_cast<uint8_t*>(header.data()), header.size()},
        {reinterpret_cast<uint8_t*>(values.data()), static_cast<uint64_t>(values.bytes())},
    }};
    ZipSource member(zip_source_buffer_fragment(archive.get(), fragments.data(), 2, 0),
                     zip_source_free);
    const std::string name = array.name + std::string(kMemberSuffix);
    const int64_t index = zip_file_add(archive.get(), name.c_str(), member.get(), 0);
    check(index >= 0);
    zip_source_keep(member.get());
    check(zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
    // A fixed date, 1 January 1980, so that the same arrays give the same file.
    check(zip_file_set_dostime(archive.get(), index, 0, (1 << 5) | 1, 0) == 0);
  }
  check(zip_close(archive.get()) == 0);
  std::ignore = archive.release();
  copy_source(target, file);
}

}  // namespace bitfold
