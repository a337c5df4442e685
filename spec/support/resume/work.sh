# What every job of a random pipeline does: it writes its inputs and its own version to the file $UNIT, in two steps.
cd "$KFLUA_WORKSPACE" || exit
echo "$UNIT" >>"$RAN"
inputs=
for file in $INPUTS; do
    read -r line <"$file" || exit
    inputs="$inputs,$line"
done
echo half >"$UNIT"
if [ "$KILL_AT" = "$UNIT" ]; then
    kill "-$SIGNAL" "$DRIVER"
    exec sleep 600
fi
[ "$ENDING" != hang ] || exec sleep 600
echo "$UNIT.$VERSION.$X($inputs)" >"$UNIT"
echo "loss=$(((${X:-0} * 7 + VERSION * 13 + ${#inputs}) % 11))"
[ "$ENDING" != fail ]
