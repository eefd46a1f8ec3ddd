# MRI reconstruction on fastMRI with a U-Net.
loss_type: MEAN_ABSOLUTE_ERROR
target_metric_name: ssim
higher_is_better: true
validation_target_value: 0.723653
test_target_value: 0.740633

max_allowed_runtime_sec: 2745
eval_period_time_sec: 110
step_hint: 18094
baseline_batch_size: 32

rules:
  v0.5: {max_allowed_runtime_sec: 8859, eval_period_time_sec: 80, step_hint: 36189}
  v0.6: {max_allowed_runtime_sec: 4430, eval_period_time_sec: 80}

variants:
  model_size:
    validation_target_value: 0.723559
    test_target_value: 0.740726
  tanh:
    validation_target_value: 0.71784
    test_target_value: 0.734505
  layernorm:
    validation_target_value: 0.723284
    test_target_value: 0.739996
