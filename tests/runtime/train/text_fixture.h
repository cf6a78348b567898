#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace backstay::train {

// A test with a folder of its own for text files.
class TextFixture : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  // Returns the flag that names the new file.
  std::string text_flag(const std::string& name, const std::string& text) const {
    std::ofstream(folder + "/" + name) << text;
    return " --data-path " + folder + "/" + name;
  }

  const std::string folder = testing::TempDir() + "backstay-text-" + std::to_string(getpid());
};

}  // namespace backstay::train
