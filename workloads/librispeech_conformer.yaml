# Speech recognition on LibriSpeech with a Conformer.
loss_type: CTC_LOSS
target_metric_name: wer
higher_is_better: false
validation_target_value: 0.085884
test_target_value: 0.052981

max_allowed_runtime_sec: 43680
eval_period_time_sec: 1747
step_hint: 76000
baseline_batch_size: 256

rules:
  v0.5: {max_allowed_runtime_sec: 61068, eval_period_time_sec: 1440, step_hint: 80000}
  v0.6: {max_allowed_runtime_sec: 58015, eval_period_time_sec: 1440}

variants:
  attention_temperature:
    validation_target_value: 0.109977
    test_target_value: 0.068065
  layernorm:
    validation_target_value: 0.09731
    test_target_value: 0.05996
  gelu:
    validation_target_value: 0.094114
    test_target_value: 0.056629
