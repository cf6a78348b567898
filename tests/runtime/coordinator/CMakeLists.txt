backstay_test(coordinator_test
  SOURCES coordinator_test.cc model_job.cc office_test.cc placement_test.cc plan_test.cc
    watchdog_test.cc
  LIBRARIES backstay_forecast)
