local expect = require "spec.support.expect"
local selector = require "kflua.kube.selector"

local OBJECTS = {
  { metadata = { name = "bare" } },
  { metadata = { name = "web", labels = { app = "web", rank = "5" } }, status = { phase = "Running" } },
  { metadata = { name = "db", labels = { app = "db", rank = "12", ["a.io/b"] = "c" } }, status = { phase = "Failed" } },
  { metadata = { name = "empty", labels = { app = "", rank = "high" } } },
}

local function matching(query)
  local matches, names = selector.matcher(query), {}
  for _, object in ipairs(OBJECTS) do
    if matches(object) then table.insert(names, object.metadata.name) end
  end
  return table.concat(names, " ")
end

local function expect_matches(field, cases)
  for text, names in pairs(cases) do
    assert.equal(names, matching { [field] = text }, text)
  end
end

describe("a label selector", function()
  it("matches everything if it is absent or empty", function()
    assert.equal("bare web db empty", matching(nil))
    assert.equal("bare web db empty", matching { labelSelector = "" })
  end)

  it(
    "tells an empty label from an absent one",
    function()
      expect_matches(
        "labelSelector",
        { app = "web db empty", ["!app"] = "bare", ["app="] = "empty", ["app!="] = "bare web db" }
      )
    end
  )

  it(
    "compares values, and takes an absent label as different",
    function()
      expect_matches("labelSelector", {
        ["app=web"] = "web",
        [" app == web "] = "web",
        ["a.io/b=c"] = "db",
        ["app!=web"] = "bare db empty",
        ["app in (web, db)"] = "web db",
        ["app notin (web,db)"] = "bare empty",
      })
    end
  )

  it(
    "compares whole numbers, and passes over other values",
    function() expect_matches("labelSelector", { ["rank>5"] = "db", ["rank > 4"] = "web db", ["rank<12"] = "web" }) end
  )

  it(
    "needs every requirement to hold",
    function() expect_matches("labelSelector", { ["app in (web,db),rank notin (5,6)"] = "db", ["app=web,app=db"] = "" }) end
  )

  it("is refused if it is malformed, so that a stray comma does not select everything", function()
    local malformed = {
      ",",
      "app,",
      "app,,rank",
      "!app=web",
      "app in web",
      "app in (web",
      "app in (web db)",
      "app in (web;db)",
      "app=a/b",
      "-app",
      "a/b/c",
      "rank>high",
      "rank>",
    }
    for _, text in ipairs(malformed) do
      expect.raises("BadRequest", "unable to parse requirement", selector.matcher, { labelSelector = text })
    end
  end)
end)

describe("a field selector", function()
  it(
    "compares a field by its path, and takes an absent one as empty",
    function()
      expect_matches("fieldSelector", {
        ["status.phase=Running"] = "web",
        ["status.phase="] = "bare empty",
        ["status.phase!=Running,metadata.name!=bare"] = "db empty",
      })
    end
  )

  it(
    "holds together with a label selector",
    function() assert.equal("db", matching { labelSelector = "app", fieldSelector = "status.phase==Failed" }) end
  )

  it("has no test for existence and no sets", function()
    for _, text in ipairs { "status.phase", "!status.phase", "status.phase in (Failed)" } do
      expect.raises("BadRequest", text, selector.matcher, { fieldSelector = text })
    end
  end)
end)

describe("a table of labels", function()
  it(
    "becomes a selector with its keys in order",
    function() assert.equal("app=web,rank=5", selector.text { rank = 5, app = "web" }) end
  )

  it("cannot add a requirement through a value", function()
    assert.same({ nil, "'app=web,rank' is not a label" }, { selector.text { app = "web,rank" } })
    assert.is_nil((selector.text { "app" }))
  end)
end)
