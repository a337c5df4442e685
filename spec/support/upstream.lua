--- Gives a path among other projects' examples and test suites. Only the specs of spec/upstream are told where they are.
return function(path)
  return assert(os.getenv("KFLUA_TEST_DATA"), "only the specs of spec/upstream can read upstream's data") .. "/" .. path
end
