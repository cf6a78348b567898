backstay_test(doctor_test SOURCES summary_test.cc LIBRARIES backstay_doctor)
