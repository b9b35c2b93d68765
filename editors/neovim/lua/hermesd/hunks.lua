--- Lays a file's hunks out as lines, and finds them again in a text that the user has changed.
local buffers = require("hermesd.buffers")

local M = {}

---@class hermesd.Hunk
---@field id string
---@field path string
---@field oldStart integer
---@field oldText string
---@field newText string

---@class hermesd.File
---@field path string
---@field hunks hermesd.Hunk[]
---@field base? string The text without the hunks. For a very large file, the daemon does not send it.

---@alias hermesd.Span [integer, integer] A first line, and a number of lines.

---@class hermesd.Side
---@field lines string[]
---@field spans hermesd.Span[] One for each hunk.
---@field open_end? boolean The last line has no newline.

---@param path string
---@param hunks hermesd.Hunk[]
---@param text string The file without the hunks, or only an excerpt of it.
---@return hermesd.File
function M.file(path, hunks, text)
  local base = buffers.lines(text)
  local whole = vim.iter(hunks):all(function(hunk)
    local old = buffers.lines(hunk.oldText)
    return hunk.oldStart <= #base + 1
      and vim.deep_equal(old, vim.list_slice(base, hunk.oldStart, hunk.oldStart + #old - 1))
  end)
  return { path = path, hunks = hunks, base = whole and text or nil }
end

--- The file with its hunks. Without a base, the hunks are shown by themselves.
---@param file hermesd.File
---@param verdicts? table<string, boolean> Leaves out the hunks that are false here. Without it, all are left out.
---@return hermesd.Side
function M.side(file, verdicts)
  local base, lines, spans, next_line, last = buffers.lines(file.base or ""), {}, {}, 1, ""
  for index, hunk in ipairs(file.hunks) do
    local above = file.base and vim.list_slice(base, next_line, hunk.oldStart - 1) or { "⋯ line " .. hunk.oldStart }
    last = verdicts and verdicts[hunk.id] ~= false and hunk.newText or hunk.oldText
    local own = buffers.lines(last)
    vim.list_extend(lines, above)
    spans[index], next_line = { #lines + 1, #own }, hunk.oldStart + #buffers.lines(hunk.oldText)
    vim.list_extend(lines, own)
  end
  last = base[next_line] and file.base or last
  return { lines = vim.list_extend(lines, base, next_line), spans = spans, open_end = last:find("[^\n]$") ~= nil }
end

---@param lines string[]
---@return string
function M.text(lines)
  return lines[1] and table.concat(lines, "\n") .. "\n" or ""
end

--- Finds a side's hunks in lines that the user has changed.
---@param side hermesd.Side
---@param lines string[]
---@param greedy? boolean Lines that were inserted next to a hunk belong to it.
---@return hermesd.Side side
---@return table<integer, boolean> blurred By index, the hunks with an edge that a change lies across.
function M.follow(side, lines, greedy)
  local changes = buffers.diff(M.text(side.lines), M.text(lines), { result_type = "indices" })
  local spans, blurred = {}, {}
  for index, span in ipairs(side.spans) do
    local start, stop, first, size = span[1], span[1] + span[2], span[1], span[2]
    for _, change in ipairs(changes) do
      local from = change[2] == 0 and change[1] + 1 or change[1]
      local to, growth = from + change[2], change[4] - change[2]
      local touches = from == to and (from == start or from == stop)
      if from >= start and to <= stop and (greedy or not touches) then
        size = size + growth
      elseif to <= start then
        first = first + growth
      elseif from < stop and growth ~= 0 then
        blurred[index] = true
      end
    end
    spans[index] = { first, size }
  end
  return { lines = lines, spans = spans, open_end = side.open_end }, blurred
end

---@param side hermesd.Side
---@param line integer
---@param wanted? fun(index: integer): boolean
---@return integer index The hunk that is nearest to the line.
function M.nearest(side, line, wanted)
  local best, least = 1, math.huge
  for index, span in ipairs(side.spans) do
    local first = math.min(span[1], #side.lines)
    local distance = math.max(first - line, line - (first + math.max(span[2], 1) - 1), 0)
    if distance < least and (not wanted or wanted(index)) then
      best, least = index, distance
    end
  end
  return best
end

return M
