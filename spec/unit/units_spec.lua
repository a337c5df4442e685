local expect = require "spec.support.expect"
local kf = require "kflua"

describe("kf.quantity", function()
  it("reads what the server reads", function()
    for text, value in
      ([[1=1 +1=1 -1=-1 .5=0.5 5.=5 100m=0.1 1u=1e-6 1n=1e-9 1k=1000 1M=1e6 1E=1e18 1e3=1000 1E3=1000
      1e-2=0.01 1Ki=1024 1.5Gi=1610612736 1536Mi=1610612736 1Ei=1152921504606846976]]):gmatch("(%S+)=(%S+)")
    do
      assert.equal(tonumber(value), kf.quantity(text), text)
    end
    assert.equal(0.25, kf.quantity(0.25))
    assert.equal("integer", math.type(kf.quantity "1000m"))
  end)

  it("refuses the rest, and suggests what was meant", function()
    for _, text in ipairs { "1K", "1ki", "1 Gi", "1e", "1e3k", "0x10", "1_000", "", "Gi", ".", "1\0", true, 0 / 0 } do
      expect.raises("Invalid", "is not a quantity", kf.quantity, text)
    end
    expect.raises("Invalid", "did you mean '4Gi'", kf.quantity, "4GB")
    expect.raises("Invalid", "too large", kf.quantity, "1e999")
  end)
end)

describe("kf.duration", function()
  it("reads Go's spelling, days and seconds", function()
    for text, value in
      ("1h30m=5400 1.5h=5400 .5s=0.5 5.s=5 1s1s=2 -1s=-1 0=0 90=90 7d=604800 5ms=0.005 1µs=1e-6"):gmatch("(%S+)=(%S+)")
    do
      assert.equal(tonumber(value), kf.duration(text), text)
    end
  end)

  it("refuses the rest", function()
    for _, text in ipairs { "", "s", "1S", "1h 1m", "1h5", "1w", "1e3s", "--1s", "1s\0", {} } do
      expect.raises("Invalid", "is not a duration", kf.duration, text)
    end
    expect.raises("Invalid", "too long", kf.duration, "2562048h")
  end)
end)

describe("kf.time", function()
  it("reads and writes RFC 3339", function()
    assert.equal(951782400, kf.time.parse "2000-02-29T00:00:00Z")
    assert.equal(951782400.5, kf.time.parse "2000-02-29t05:30:00.5+05:30")
    assert.equal("2000-02-29T00:00:00Z", kf.time.format(951782400.9))
    assert.equal("1969-12-31T23:59:59.250000Z", kf.time.format(-0.75, 6))
  end)

  it("refuses times that do not exist", function()
    for text in ("2001-02-29T00:00:00Z 2001-01-01T24:00:00Z 2001-01-01T00:00:00 2001-01-01 soon"):gmatch("%S+") do
      expect.raises("Invalid", "is not a time", kf.time.parse, text)
    end
  end)
end)
