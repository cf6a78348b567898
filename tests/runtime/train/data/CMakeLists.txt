backstay_test(data_test
  SOURCES dataset_test.cc order_test.cc token_file_test.cc
  LIBRARIES backstay_train_data)
