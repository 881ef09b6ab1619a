<profile>
    <size>20</size>
    <call_tree>1</call_tree>
    <objects>
        <object id="11">
            <name>"[Everything]"</name>
            <total>20</total>
            <self>0</self>
        </object>
        <object id="12">
            <name>"[./app]"</name>
            <total>20</total>
            <self>1</self>
        </object>
        <object id="13">
            <name>"main"</name>
            <total>19</total>
            <self>4</self>
        </object>
        <object id="14">
            <name>"std::vector&lt;int&gt;::at"</name>
            <total>9</total>
            <self>9</self>
        </object>
        <object id="15">
            <name>"In file /lib/libc.so.6"</name>
            <total>6</total>
            <self>1</self>
        </object>
        <object id="16">
            <name>"kernel"</name>
            <total>5</total>
            <self>5</self>
        </object>
    </objects>
    <nodes>
        <node id="1">
            <object>11</object>
            <siblings>0</siblings>
            <children>2</children>
            <parent>0</parent>
            <total>20</total>
            <self>0</self>
            <toplevel>1</toplevel>
        </node>
        <node id="2">
            <object>12</object>
            <siblings>0</siblings>
            <children>3</children>
            <parent>1</parent>
            <total>20</total>
            <self>1</self>
            <toplevel>1</toplevel>
        </node>
        <node id="3">
            <object>13</object>
            <siblings>0</siblings>
            <children>4</children>
            <parent>2</parent>
            <total>19</total>
            <self>4</self>
            <toplevel>1</toplevel>
        </node>
        <node id="4">
            <object>14</object>
            <siblings>5</siblings>
            <children>0</children>
            <parent>3</parent>
            <total>9</total>
            <self>9</self>
            <toplevel>1</toplevel>
        </node>
        <node id="5">
            <object>15</object>
            <siblings>0</siblings>
            <children>6</children>
            <parent>3</parent>
            <total>6</total>
            <self>1</self>
            <toplevel>1</toplevel>
        </node>
        <node id="6">
            <object>16</object>
            <siblings>0</siblings>
            <children>0</children>
            <parent>5</parent>
            <total>5</total>
            <self>5</self>
            <toplevel>1</toplevel>
        </node>
    </nodes>
</profile>
