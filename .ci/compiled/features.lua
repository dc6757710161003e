-- The parts of Lua that move or free memory under running code: stacks that grow, errors, coroutines and finalisers.
local function deep(n) return n == 0 and 0 or 1 + deep(n - 1) end
print(deep(150000), (pcall(deep, -1)))

for _, mode in ipairs { "incremental", "generational" } do
  collectgarbage(mode)
  local finalised, weak, total = 0, setmetatable({}, { __mode = "v" }), 0
  for i = 1, 20000 do
    weak[i] = setmetatable({}, { __gc = function() finalised = finalised + 1 end })
    local step = coroutine.wrap(function(text)
      local _ <close> = setmetatable({}, { __close = function() total = total + 1 end })
      error({ coroutine.yield(text:rep(i % 50)) })
    end)
    local length = #step("ab")
    local _, thrown = pcall(step, i)
    total = total + length + thrown[1]
  end
  collectgarbage()
  collectgarbage()
  print(mode, finalised, next(weak), total)
end

local words = {}
for i = 1, 30000 do words[i] = ("%x:%s"):format(i * 7919 % 30011, utf8.char(0x3b1 + i % 20)) end
table.sort(words, function(a, b) return a:reverse() < b:reverse() end)
local text, changes = table.concat(words, " "):gsub("(%x+):", function(hex) return tonumber(hex, 16) end)
print(#text, changes, text:sub(1, 40), string.unpack("<i4z", string.pack("<i4z", -5, words[9])))

local sum = 0
for i = 1, 3000 do
  local compiled = assert(load(("local t = {%s} return #t + ..."):format(("1,"):rep(i % 300))))
  sum = sum + load(string.dump(compiled))(i) + (load("return (" .. i) and 1 or 0)
end
print(sum)
