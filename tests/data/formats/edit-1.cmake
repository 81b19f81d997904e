if(TARGET utility) # kernel-usage edit-00000001
  target_compile_options(utility PRIVATE -Rpass-analysis=kernel-resource-usage) # kernel-usage edit-00000001
endif() # kernel-usage edit-00000001
